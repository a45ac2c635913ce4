-- Takes entries off a node's unjudged list: all in `ids`, and those in `keys` that have a record.
--include nodes/unjudged.lua
--include ledger/records.lua

local judged = args.ids or {}
for id, key in pairs(args.keys or {}) do
  if call('EXISTS', record_prefix .. key) == 1 then judged[#judged + 1] = id end
end
remove_unjudged(args.owner, judged)
