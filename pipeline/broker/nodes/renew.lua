-- Takes or renews this node's lease, and says what else the node should see to.
local caller = require('broker.caller')
local changes = require('broker.health.changes')
local clock = require('broker.clock')
local context = require('broker.context')
local departed = require('broker.nodes.departed')
local layout = require('broker.layout.layout')
local leases = require('broker.nodes.leases')
local lists = require('broker.lists')
local members = require('broker.nodes.members')
local messages = require('broker.stream.messages')
local queues = require('broker.parking.queues')
local unjudged = require('broker.nodes.unjudged')

return function(args)
  local node = context.node
  if args.joins then
    layout.check_to_join()
    -- A change of the number of partitions stops this node by deleting its counts, so it needs one.
    caller.count_write()
    departed.remove(node)
  else
    leases.check()
  end
  local lease = args.info
  lease.renewed = clock.now_ms
  lease.expires = clock.now_ms + args.lease_ms
  leases.save(node, lease)
  caller.extend_ttl()

  local leases_by_node = leases.all()
  local consumers = members.consumers()
  local new_peers = unjudged.update_peers(leases_by_node)
  unjudged.first(node) -- This drops finished messages from the list, in case no other node looks.
  return {
    now_ms = clock.now_ms,
    pending = consumers[node] and consumers[node].pending or 0,
    retries = queues.count_held(),
    latest_erasure_ms = lists.highest_score(context.prefix .. 'erasures'),
    has_dead_nodes = #members.find_dead(leases_by_node, consumers, args.lease_ms) > 0,
    has_changes = changes.any_unlogged(),
    has_kept = messages.has_kept(),
    new_peers = new_peers,
  }
end
