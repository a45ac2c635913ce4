-- Reads the lengths of the stream and of the sinks' queues, the nodes' leases, and how the webhooks are doing.
local clock = require('broker.clock')
local context = require('broker.context')
local departed = require('broker.nodes.departed')
local disabled = require('broker.health.disabled')
local layout = require('broker.layout.layout')
local leases = require('broker.nodes.leases')
local messages = require('broker.stream.messages')
local queues = require('broker.parking.queues')
local signs = require('broker.health.signs')
local spans = require('broker.health.spans')
local transfers = require('broker.transfer.queues')

local function find_widespread()
  local stored = spans.load()
  local span = spans.current(stored)
  if not span then return nil end
  local failing = signs.open(stored.signs).count_failed()
  return {failing = failing, tenants = #stored.signs, since = span.since, enabled = span.enabled}
end

-- A name may have any bytes, which JSON could not carry.
local function names_of(groups)
  local names = {}
  for i, group in ipairs(groups) do names[i] = string.gsub(group.name, '[^ -~]', '?') end
  return names
end

return function()
  local stream = context.stream
  local group, other_groups = messages.groups()
  local stored = layout.load()
  local overview = {
    now_ms = clock.now_ms,
    pending = group and group.pending or 0,
    backlog = 0,
    dead = redis.call('XLEN', context.dead_stream),
    format = stored.format,
    partitions = stored.count,
    former_partitions = stored.former,
    change = stored.change,
    other_groups = stored.count and names_of(other_groups),
    transfers = stored.format ~= '1' and transfers.lengths() or nil,
    parked = queues.lengths(),
    nodes = leases.all(),
    departed_sinks = departed.sinks(),
    widespread = find_widespread(),
    -- An ACL may lack HLEN, which nothing else needs.
    disabled = tonumber(redis.pcall('HLEN', disabled.key)),
  }

  local oldest = messages.oldest_unread_id(group)
  overview.oldest_unread_id = oldest
  if oldest then overview.backlog = math.max(1, messages.count_unfinished() - overview.pending) end
  if overview.pending > 0 then oldest = redis.call('XPENDING', stream, context.group, '-', '+', 1)[1][1] end
  overview.oldest_id = oldest
  return overview
end
