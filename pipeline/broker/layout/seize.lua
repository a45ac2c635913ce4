-- Marks a stream as changing, so that no node joins it, and ends the leases of the nodes that it had.
local caller = require('broker.caller')
local context = require('broker.context')
local layout = require('broker.layout.layout')
local leases = require('broker.nodes.leases')
local queues = require('broker.parking.queues')

return function(args)
  if context.partition then layout.seize(args.change) else layout.check_token(args.change.token) end
  for node, lease in pairs(leases.all()) do
    queues.requeue(node, {})
    -- A node that was only paused then finds its writes lost, starts again, and is refused.
    caller.delete_all(node)
    lease.expires = 0
    leases.save(node, lease)
  end
end
