-- Limits `exhausted_retries` to one alert in a window, for each scope.
local state = require('broker.health.state')

local exhausted = {}

-- Returns whether the scope has had no alert in the window, and if so starts a new window.
function exhausted.start_window(attempt, window_ms)
  return redis.call('SET', state.exhausted_key(attempt.exhausted_scope), 1, 'NX', 'PX', window_ms)
end

return exhausted
