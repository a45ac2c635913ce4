-- Describes the named destinations, and leaves out those that logmq does not know.
local disabled = require('broker.health.disabled')
local state = require('broker.health.state')
local streak = require('broker.health.streak')

local function to_ms(time) return time and time ~= state.NO_TIME and state.to_ms(time) or nil end

local function describe(destination)
  local text = redis.call('HGET', state.key, destination)
  local health = text and state.parse(text)
  local disabled_at = disabled.since(destination)
  if not (health or disabled_at) then return nil end
  return {
    failures = health and health.failures or 0,
    oldest_failure_ms = health and health.failures > 0 and to_ms(streak.oldest_time(destination)) or nil,
    last_success_ms = health and to_ms(state.real_last_success(destination, health)) or nil,
    has_open_alert = state.has_open_alert(text) or nil,
    disabled_ms = disabled_at and tonumber(disabled_at) or nil,
    disabled_by = disabled_at and disabled.by(destination, disabled_at) or nil,
  }
end

return function(args)
  local found = {}
  for _, destination in ipairs(args.destinations) do found[destination] = describe(destination) end
  return {found = found}
end
