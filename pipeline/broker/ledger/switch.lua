-- Enables or disables a destination by hand.
--include clock.lua
--include ledger/health.lua

local destination = args.destination
local text = call('HGET', health_key, destination)
if not args.enable then
  return {found = call('HSETNX', disabled_key, destination, now) == 0 or text ~= false}
end

if not (text or call('HEXISTS', disabled_key, destination) == 1) then return {found = false} end
start_afresh(destination, string.format('%010d%06d000', clock[1], clock[2]))
return {found = true}
