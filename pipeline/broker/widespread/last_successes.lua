-- Returns the time of each destination's latest success in ms, and leaves out those that have had none.
local state = require('broker.health.state')

return function(args)
  local found = {}
  for _, destination in ipairs(args.destinations) do
    local health = state.parse(redis.call('HGET', state.key, destination) or '')
    local time = health and state.real_last_success(destination, health)
    if time and time ~= state.NO_TIME then found[destination] = state.to_ms(time) end
  end
  return {ms_by_destination = found}
end
