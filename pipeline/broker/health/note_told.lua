-- Notes which sinks have accepted which alerts. It needs no lease, since a disk buffer also sends
-- before its node has joined, and after it has left.
local caller = require('broker.caller')
local context = require('broker.context')
local history = require('broker.health.history')
local leases = require('broker.nodes.leases')

return function(args)
  -- If a failover loses this write, the entry must not be acked. Only a member has write counts.
  if leases.get(context.node) then
    caller.check_writes()
    caller.count_write()
  end
  for _, told in ipairs(args.told) do history.note_told(told.event_id, told.sink) end
end
