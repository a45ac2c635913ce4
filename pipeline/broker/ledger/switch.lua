-- Enables or disables a destination by hand.
--include ledger/streak.lua

local destination = args.destination
if not args.enable then
  call('HSETNX', disabled_key, destination, now)
  return {found = true}
end

local text = call('HGET', health_key, destination)
if call('HDEL', disabled_key, destination) == 0 and not text then return {found = false} end
-- As a success at this moment would, but with no alert.
local health = decode_health(destination, nil)
health.floor = string.format('%010d%06d000', clock[1], clock[2])
call('DEL', failures_key(destination))
call('HSET', health_key, destination, encode_health(health))
return {found = true}
