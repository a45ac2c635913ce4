-- Returns the state of each of these destinations that has a streak or an open alert, or that is or
-- was disabled.
local disabled = require('broker.health.disabled')
local state = require('broker.health.state')

return function(args)
  local destinations = args.destinations
  local function column(key) return redis.call('HMGET', key, unpack(destinations)) end
  local healths = column(state.key)
  local disabled_at = column(disabled.key)
  local mirrored_at = column(disabled.mirrored_key)
  local disabled_by = column(disabled.by_key)

  local states = {}
  for i, destination in ipairs(destinations) do
    local text = healths[i] and not state.is_healthy(healths[i]) and healths[i]
    if text or disabled_at[i] or mirrored_at[i] or disabled_by[i] then
      states[destination] = {
        disabled_at = disabled_at[i] or nil,
        mirrored_at = mirrored_at[i] or nil,
        auto_disabled_at = string.match(disabled_by[i] or '', '^logmq (%d+)$'),
        has_open_alert = state.has_open_alert(text),
        failures = (text and state.parse(text) or {}).failures,
      }
    end
  end
  return {states = states}
end
