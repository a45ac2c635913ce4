-- Replays or purges dead letters, each in one step.
--include ledger/records.lua
--include stream/waiting.lua

local count = 0
for i, id in ipairs(args.ids) do
  local letter = call('XRANGE', dead_stream, id, id)[1]
  if letter then
    local fields = as_map(letter[2])
    if args.replay then call('XADD', stream, '*', 'body', body_at(i), 'replay', fields.replay) end
    call('XDEL', dead_stream, id)
    add_waiting('dead', -#fields.body - ENTRY_OVERHEAD)
    count = count + 1

    local record = fields.key ~= '' and load_record(fields.key)
    if record and record.letters then
      record.letters = record.letters > 1 and record.letters - 1 or nil
      save_record(fields.key, record)
      local needed = record.letters or (not record.done and (args.replay or record.id))
      if not needed then call('PEXPIRE', record_prefix .. fields.key, args.dedup_ms) end
    end
  end
end
return {removed = count}
