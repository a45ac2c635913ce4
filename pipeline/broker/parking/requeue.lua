-- Requeues the retries that Redis gave to this node, but that the node does not hold.
local context = require('broker.context')
local leases = require('broker.nodes.leases')
local queues = require('broker.parking.queues')

return function(args)
  leases.check()
  queues.requeue(context.node, args.held)
end
