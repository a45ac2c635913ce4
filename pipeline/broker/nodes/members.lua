-- Finds the nodes that are dead, and removes a node after a clean stop or a takeover.
local caller = require('broker.caller')
local clock = require('broker.clock')
local context = require('broker.context')
local departed = require('broker.nodes.departed')
local leases = require('broker.nodes.leases')
local lists = require('broker.lists')
local messages = require('broker.stream.messages')
local queues = require('broker.parking.queues')
local unjudged = require('broker.nodes.unjudged')

local members = {}

-- Returns what XINFO says of each consumer in the group, by name.
function members.consumers()
  local by_name = {}
  for _, row in ipairs(messages.groups() and redis.call('XINFO', 'CONSUMERS', context.stream, context.group) or {}) do
    local consumer = lists.as_map(row)
    by_name[consumer.name] = consumer
  end
  return by_name
end

-- A node is dead if its lease has expired. A consumer without a lease is dead once it has been
-- idle for as long as a lease lasts.
function members.find_dead(leases_by_node, consumers, lease_ms)
  local dead = {}
  for node, lease in pairs(leases_by_node) do
    if lease.expires < clock.now_ms then dead[#dead + 1] = node end
  end
  for name, consumer in pairs(consumers) do
    local is_unknown = not leases_by_node[name] and name ~= messages.PARKED
    if is_unknown and consumer.idle > lease_ms then dead[#dead + 1] = name end
  end
  return dead
end

-- DELCONSUMER would discard pending messages. Returns false if the node still has some.
function members.delete_consumer(node)
  if #messages.pending_ids(node, 1) > 0 then return false end
  if messages.groups() then redis.call('XGROUP', 'DELCONSUMER', context.stream, context.group, node) end
  return true
end

function members.remove(node, sinks_ttl_ms)
  local lease = leases.get(node)
  local sinks = {}
  for _, sink in ipairs(lease and queues.sinks() or {}) do
    if lease.sinks[sink] then sinks[#sinks + 1] = sink end
  end
  departed.add(node, sinks, sinks_ttl_ms)
  unjudged.abandon(node)
  leases.delete(node)
  caller.delete_all(node)
  unjudged.update_peers(leases.all())
end

return members
