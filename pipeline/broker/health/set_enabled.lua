-- Enables or disables a destination for an operator.
local changes = require('broker.health.changes')
local clock = require('broker.clock')
local disabled = require('broker.health.disabled')
local state = require('broker.health.state')

return function(args)
  local destination = args.destination
  local disabled_at = disabled.since(destination)
  local is_known = disabled_at ~= false or redis.call('HEXISTS', state.key, destination) == 1
  if not args.enable then
    -- If logmq had disabled the destination, it is now the operator's doing, and no success undoes it.
    disabled.set(destination, disabled_at or string.format('%d', clock.now_ms), args.by)
    changes.add(destination, 'disabled', args.by)
  elseif is_known then
    disabled.enable(destination, clock.now_ns(), args.by)
  end
  return {is_known = is_known}
end
