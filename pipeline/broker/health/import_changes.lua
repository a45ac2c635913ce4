-- Applies what Outpost's own records say of its destinations. Running it twice does no harm.
local alert_rules = require('broker.health.rules')
local changes = require('broker.health.changes')
local clock = require('broker.clock')
local disabled = require('broker.health.disabled')
local state = require('broker.health.state')
local streak = require('broker.health.streak')

local function import_disabling(destination, outposts_time)
  local disabled_at = disabled.since(destination)
  if disabled.was_by_logmq(destination, outposts_time) then return end
  if disabled_at and not disabled.was_by_logmq(destination, disabled_at) then return end
  disabled_at = string.format('%d', math.min(outposts_time, clock.now_ms))
  disabled.set(destination, disabled_at, 'outpost')
  redis.call('HSET', disabled.mirrored_key, destination, disabled_at)
  changes.add(destination, 'disabled', 'outpost')
end

local function import_streak(imported)
  local destination = imported.destination
  local rules = imported.rules
  local health = state.load(destination)
  if imported.success_time and imported.success_time > health.last_success then
    alert_rules.apply_latest_success(destination, health, rules, imported.success_time)
  end
  -- These failures have no times. With that of the last success, they sort before any later one.
  for _, key in ipairs(imported.failure_keys) do streak.add(destination, health, rules, health.last_success, key) end
  if #imported.failure_keys > 0 then
    -- Outpost has already sent the alerts for the thresholds that these failures reach.
    health.threshold = math.max(health.threshold, streak.threshold_reached(health, rules))
    if health.threshold > 0 then health.has_open_alert = true end
  end
  state.save(destination, health)
end

return function(args)
  for destination, disabled_at in pairs(args.enabled or {}) do
    if disabled.since(destination) == disabled_at then
      disabled.enable(destination, string.format('%013d000000', disabled_at), 'outpost')
    end
  end
  -- This is noted even if logmq has undone the disabling by now, so that it undoes Outpost's copy too.
  for destination, disabled_at in pairs(args.mirrored or {}) do
    redis.call('HSET', disabled.mirrored_key, destination, disabled_at)
  end
  for destination, disabled_at in pairs(args.unmirrored or {}) do
    if redis.call('HGET', disabled.mirrored_key, destination) == disabled_at then
      redis.call('HDEL', disabled.mirrored_key, destination)
    end
  end
  for destination, disabled_at in pairs(args.disabled or {}) do import_disabling(destination, disabled_at) end
  for _, imported in ipairs(args.streaks or {}) do import_streak(imported) end
  for scope, ms in pairs(args.exhausted_ms or {}) do
    redis.call('SET', state.exhausted_key(scope), 1, 'NX', 'PX', ms)
  end
end
