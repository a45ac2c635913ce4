-- One entry's record, with the ms until it expires and until each sink's next try.
--include clock.lua
--include ledger/records.lua
--include stream/queues.lua

local record = load_record(args.key)
if not record then return end
local waits = {}
for sink, progress in pairs(record.id and record.sinks or {}) do
  local member = record.id .. ' ' .. args.key
  local due = call('ZSCORE', due_key(sink), due_member(record.id, args.key, progress.tries or 0))
  if due or call('ZSCORE', ready_key(sink), member) then
    waits[sink] = math.max(0, (due or 0) - now)
  end
end
return {found = {record = record, waits = waits, ttl = call('PTTL', record_prefix .. args.key)}}
