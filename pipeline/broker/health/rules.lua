-- The alert rules. A rule raises an alert by putting its details in the verdict, under the name
-- that pipeline/alerts/verdict.py gives that kind of alert.
--
-- An `attempt` has its `destination`, its `time`, its record's `key`, and an `exhausted_scope`,
-- which is empty unless it was the last retry. `rules` is pipeline/alerts/rules.py's `Rules`.
-- `counts` is rate.lua's array, and is nil where `failure_rate` is off.
local clock = require('broker.clock')
local disabled = require('broker.health.disabled')
local failing = require('broker.health.failing')
local incident = require('broker.health.incident')
local rate = require('broker.health.rate')
local silences = require('broker.health.silences')
local state = require('broker.health.state')
local streak = require('broker.health.streak')

local alert_rules = {}

-- Applies a success that is later than any that the destination has had.
function alert_rules.apply_latest_success(destination, health, rules, time)
  health.last_success = time
  if health.failures > 0 then
    streak.cut(destination, health, rules)
    if rules.failing_for_ms then failing.cut(destination, health) end
  end
  if health.failures == 0 and health.has_open_alert then disabled.undo_if_wrong(destination, time) end
end

-- Returns the verdict, or nil if there is no alert.
function alert_rules.judge_success(attempt, rules, health, counts)
  local is_latest = attempt.time >= health.last_success
  local has_closed_rate = counts and rate.add(counts, attempt.time, false) and rate.close_if_low(counts, rules.rate)
  if is_latest then alert_rules.apply_latest_success(attempt.destination, health, rules, attempt.time) end

  local is_healthy = health.failures == 0 and not (counts and rate.is_open(counts))
  local has_recovered = (is_latest or has_closed_rate) and is_healthy and health.has_open_alert
  if not has_recovered or disabled.since(attempt.destination) then return nil end
  health.has_open_alert = false
  incident.delete(attempt.destination)
  return {recovered = true}
end

-- `first_time` is when the streak began, and is nil where `failing_for` is off.
local function raise_for_streak(verdict, attempt, rules, health, first_time)
  local destination = attempt.destination
  local is_too_long = first_time and state.to_ms(attempt.time) - state.to_ms(first_time) >= rules.failing_for_ms
  verdict.level = streak.raise(health, rules)
  if is_too_long then verdict.failing = failing.raise(destination, first_time, attempt.time) end

  local reason = health.failures == rules.max and 'consecutive_failure' or is_too_long and 'failing_for'
  if reason and rules.auto_disable and not disabled.since(destination) then
    disabled.set(destination, string.format('%d', clock.now_ms), 'logmq')
    verdict.disabled_at = clock.now_ms
    verdict.reason = reason
  end
end

local function is_newly_exhausted(scope, rules)
  if scope == '' then return false end
  local window_ms = rules.exhausted_window_ms
  return window_ms == 0 or redis.call('SET', state.exhausted_key(scope), 1, 'NX', 'PX', window_ms)
end

-- Returns the verdict, or nil if there is no alert. If a silence covers the failure, it still
-- counts, and the silence's id is returned second.
function alert_rules.judge_failure(attempt, rules, health, counts)
  local destination = attempt.destination
  local is_in_streak = rules.counted > 0 and attempt.time >= health.last_success
  local is_in_window = counts and rate.add(counts, attempt.time, true)
  local first_time
  if is_in_streak then
    streak.rearm(health, rules) -- The rules may have changed since the last alert.
    first_time = rules.failing_for_ms and failing.add(destination, health, attempt.time)
    streak.add(destination, health, rules, attempt.time, attempt.key)
  end
  local silence = silences.find(destination, state.to_ms(attempt.time))
  if silence then return nil, silence end

  local verdict = {}
  if is_in_streak then raise_for_streak(verdict, attempt, rules, health, first_time) end
  if is_in_window then verdict.rate = rate.raise(counts, rules.rate) end
  if next(verdict) then incident.add(destination, health, verdict) end
  if is_newly_exhausted(attempt.exhausted_scope, rules) then verdict.exhausted = true end
  return next(verdict) and verdict
end

return alert_rules
