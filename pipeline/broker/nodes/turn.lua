-- How far this node may judge: up to the first entry that another node has yet to.
--
-- Only the oldest of all is timed, or the nodes that wait behind it would be blamed too. Once it
-- has been waited for too long, its node is passed over until it has judged that entry.
--include clock.lua
--include nodes/unjudged.lua

local LONGEST_STEP = 250 -- ms. While nobody asks, as in an outage, the wait does not grow.

local waits, before, oldest = as_map(call('HGETALL', waits_key)), nil, nil
for _, name in ipairs(call('SMEMBERS', peers_key)) do
  local id, wait = first_unjudged(name), waits[name] and cjson.decode(waits[name])
  if not (wait and wait.id == id) then wait = {id = id, ms = 0, at = now} end
  if id and not wait.is_over then
    if name ~= node and (not before or id_after(before, id)) then before = id end
    if not oldest or id_after(oldest.wait.id, id) then oldest = {name = name, wait = wait} end
  end
end
if not (before and id_after(args.first, before)) then return {before = before} end

local wait = oldest.wait
wait.ms, wait.at = wait.ms + math.max(0, math.min(now - wait.at, LONGEST_STEP)), now
wait.is_over = wait.ms >= args.order_wait_ms
call('HSET', waits_key, oldest.name, cjson.encode(wait))
return {before = before, passed_over = wait.is_over and oldest.name or nil}
