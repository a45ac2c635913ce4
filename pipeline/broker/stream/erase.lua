-- Removes messages of an erased tenant, with their records and their places in the sinks' queues.
--include stream/messages.lua
--include stream/queues.lua
--include stream/receipts.lua
--include stream/waiting.lua

local own, others = read_groups()
local erased, shared = 0, 0
for i, id in ipairs(args.ids) do
  local key = args.keys[i]
  local record = key ~= '' and load_record(key)
  if record and record.id == id then
    for sink, progress in pairs(record.sinks or {}) do
      call('ZREM', due_key(sink), due_member(id, key, progress.tries or 0))
      call('ZREM', ready_key(sink), id .. ' ' .. key)
    end
    if record.bytes then add_waiting('bytes', -record.bytes) end
    call('DEL', record_prefix .. key)
  end
  local was_pending = own and call('XACK', stream, group, id) == 1
  if finished_by(others, id) then
    erased = erased + call('XDEL', stream, id)
    call('ZREM', kept_key, id)
  else -- If it is unread, the erasure has it dropped when it is read.
    shared = shared + 1
    if was_pending then call('ZADD', kept_key, string.match(id, '^%d+'), id) end
  end
end
give_receipts(args.ids, 'ack')
return {erased = erased, shared = shared}
