-- Of a node's pending entries, those that have a record are judged already.
--include nodes/unjudged.lua
--include ledger/records.lua

local judged = {}
for id, key in pairs(args.keys) do
  if call('EXISTS', record_prefix .. key) == 1 then judged[#judged + 1] = id end
end
remove_unjudged(args.owner, judged)
