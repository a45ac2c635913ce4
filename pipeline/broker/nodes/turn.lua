-- How far this node may judge: up to the first entry that another node has yet to.
--
-- Only the oldest of all is timed, or the nodes that wait behind it would be blamed too. Once it
-- has been waited for too long, its node is overdue until it has settled that entry. Whoever would
-- have to wait for an overdue node is given its entries to judge instead.
--include clock.lua
--include nodes/fence.lua
--include nodes/unjudged.lua

local LONGEST_STEP = 250 -- ms. While nobody asks, as in an outage, the wait does not grow.
local MOST_OVERDUE = 1000

check_lease()
count_write() -- The answer rests on other nodes' writes, so it holds only where this one survives.

local firsts, reply = {}, {}
for _, name in ipairs(call('SMEMBERS', peers_key)) do
  local id = first_unjudged(name)
  if id then firsts[#firsts + 1] = {name = name, id = id} end
end
table.sort(firsts, function(a, b) return id_after(b.id, a.id) end)
for _, first in ipairs(firsts) do
  if first.name ~= node then reply.before = reply.before or first.id end
end
if not reply.before or id_after(reply.before, args.first) then return reply end

local function is_overdue(first)
  local lease, text = call('HGET', nodes_key, first.name), call('HGET', waits_key, first.name)
  if not lease or cjson.decode(lease).expires < now then return true end
  local wait = text and cjson.decode(text)
  if wait and wait.is_over and consumer_of(wait.id) == first.name then return true end
  if not (wait and wait.id == first.id) then wait = {id = first.id, ms = 0, at = now} end
  wait.ms, wait.at = wait.ms + math.max(0, math.min(now - wait.at, LONGEST_STEP)), now
  wait.is_over = wait.ms >= args.order_wait_ms
  call('HSET', waits_key, first.name, cjson.encode(wait))
  reply.passed_over = wait.is_over and first.name or nil
  return wait.is_over
end

local oldest, second = firsts[1], firsts[2]
if not is_overdue(oldest) then return reply end
-- This node's own first is a bound too, since it may be with another of its shards.
local ids = {}
for i, member in ipairs(call('ZRANGE', unjudged_key(oldest.name), 0, MOST_OVERDUE - 1)) do
  local id = string.sub(member, 2)
  if second and id_after(id, second.id) then break end
  ids[i] = id
end
reply.overdue = {node = oldest.name, ids = ids}
return reply
