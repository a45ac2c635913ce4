-- Says how far this node may judge, which is up to the first message that a peer has yet to judge.
--
-- If the oldest unjudged message of all has been waited for `order_wait`, its node counts as stuck
-- until it settles that message. A node that would have to wait for a stuck one is told to judge
-- that node's messages itself. Only the oldest is timed, since a node that waits behind it is not
-- at fault.
local caller = require('broker.caller')
local clock = require('broker.clock')
local context = require('broker.context')
local leases = require('broker.nodes.leases')
local messages = require('broker.stream.messages')
local unjudged = require('broker.nodes.unjudged')

-- Between two calls the wait grows by this much at most, so that an outage of Redis does not count.
local MAX_STEP_MS = 250
local MAX_STUCK_IDS = 1000

-- Returns each peer's first unjudged message, as its `node` and `id`, the oldest first.
local function find_firsts()
  local firsts = {}
  for _, node in ipairs(unjudged.peers()) do
    local id = unjudged.first(node)
    if id then firsts[#firsts + 1] = {node = node, id = id} end
  end
  table.sort(firsts, function(a, b) return messages.is_after(b.id, a.id) end)
  return firsts
end

-- Returns whether the node is stuck, and whether it has become so in this call.
local function check_if_stuck(first, order_wait_ms)
  local now_ms = clock.now_ms
  local lease = leases.get(first.node)
  if not lease or lease.expires < now_ms then return true, false end
  local text = redis.call('HGET', unjudged.waits_key, first.node)
  local wait = text and cjson.decode(text)
  if wait and wait.is_over and messages.consumer_of(wait.id) == first.node then return true, false end

  if not (wait and wait.id == first.id) then wait = {id = first.id, ms = 0, at = now_ms} end
  wait.ms = wait.ms + math.max(0, math.min(now_ms - wait.at, MAX_STEP_MS))
  wait.at = now_ms
  wait.is_over = wait.ms >= order_wait_ms
  redis.call('HSET', unjudged.waits_key, first.node, cjson.encode(wait))
  return wait.is_over, wait.is_over
end

-- Returns the node's unjudged ids that come before `bound`, if there is a bound.
local function ids_before(node, bound)
  local ids = {}
  for i, id in ipairs(unjudged.oldest(node, MAX_STUCK_IDS)) do
    if bound and messages.is_after(id, bound.id) then break end
    ids[i] = id
  end
  return ids
end

return function(args)
  leases.check()
  -- The answer depends on other nodes' writes. Counting it makes a failover that loses those visible.
  caller.count_write()

  local firsts = find_firsts()
  local reply = {}
  for _, first in ipairs(firsts) do
    if first.node ~= context.node then reply.before_id = reply.before_id or first.id end
  end
  if not reply.before_id or messages.is_after(reply.before_id, args.next_id) then return reply end

  local oldest = firsts[1]
  local is_stuck, has_timed_out = check_if_stuck(oldest, args.order_wait_ms)
  if has_timed_out then reply.timed_out_node = oldest.node end
  -- The second may be this node's own, which is a bound too: another of its shards may have it.
  if is_stuck then reply.stuck = {node = oldest.node, ids = ids_before(oldest.node, firsts[2])} end
  return reply
end
