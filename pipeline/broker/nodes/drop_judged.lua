-- Takes messages off a node's unjudged list: all in `ids`, and those in `keys_by_id` that have a record.
local leases = require('broker.nodes.leases')
local records = require('broker.records')
local unjudged = require('broker.nodes.unjudged')

return function(args)
  -- The caller has just judged `ids`, and a failover since then may have lost those verdicts.
  leases.check()
  local ids = args.ids or {}
  for id, key in pairs(args.keys_by_id or {}) do
    if records.exists(key) then ids[#ids + 1] = id end
  end
  unjudged.remove(args.node, ids)
end
