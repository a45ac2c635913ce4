-- Enables or disables a destination by hand.
--include ledger/streak.lua

local destination = args.destination
local text = call('HGET', health_key, destination)
if not args.enable then
  return {found = call('HSETNX', disabled_key, destination, now) == 0 or text ~= false}
end

if call('HDEL', disabled_key, destination) == 0 and not text then return {found = false} end
-- As a success at this moment would, but with no alert.
local health = decode_health(destination, nil)
health.floor = string.format('%010d%06d000', clock[1], clock[2])
call('DEL', failures_key(destination))
call('HSET', health_key, destination, encode_health(health))
return {found = true}
