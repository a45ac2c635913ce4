-- Removes this node at a clean stop.
local context = require('broker.context')
local leases = require('broker.nodes.leases')
local members = require('broker.nodes.members')
local queues = require('broker.parking.queues')

return function(args)
  local node = context.node
  local lease = leases.get(node)
  if not lease then return end
  queues.requeue(node, {})
  if members.delete_consumer(node) then return members.remove(node, args.sinks_ttl_ms) end
  -- The node still has pending messages. Its lease ends now, so that another node takes them.
  lease.expires = 0
  leases.save(node, lease)
end
