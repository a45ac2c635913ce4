-- Enables destinations that logmq had disabled, unless someone has changed one since it was listed.
local clock = require('broker.clock')
local disabled = require('broker.health.disabled')

return function(args)
  local enabled = {}
  for destination, disabled_at in pairs(args.disabled_at) do
    local by = disabled.by(destination, disabled_at)
    if disabled.since(destination) == disabled_at and (not by or by == 'logmq') then
      disabled.enable(destination, clock.now_ns(), args.by)
      enabled[#enabled + 1] = destination
    end
  end
  return {enabled = enabled}
end
