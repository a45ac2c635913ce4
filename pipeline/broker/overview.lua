-- Reads the lengths of the stream and of the sinks' queues, and the nodes' leases.
local clock = require('broker.clock')
local context = require('broker.context')
local departed = require('broker.nodes.departed')
local leases = require('broker.nodes.leases')
local messages = require('broker.stream.messages')
local queues = require('broker.parking.queues')

return function()
  local stream = context.stream
  local group = messages.groups()
  local overview = {
    now_ms = clock.now_ms,
    pending = group and group.pending or 0,
    backlog = 0,
    dead = redis.call('XLEN', context.dead_stream),
    format = redis.call('GET', context.prefix .. 'format') or nil,
    parked = queues.lengths(),
    nodes = leases.all(),
    departed_sinks = departed.sinks(),
  }

  local unread_from = group and '(' .. group['last-delivered-id'] or '-'
  local oldest = redis.call('XRANGE', stream, unread_from, '+', 'COUNT', 1)[1]
  if oldest then overview.backlog = math.max(1, messages.count_unfinished() - overview.pending) end
  if overview.pending > 0 then oldest = redis.call('XPENDING', stream, context.group, '-', '+', 1)[1] end
  overview.oldest_id = oldest and oldest[1]
  return overview
end
