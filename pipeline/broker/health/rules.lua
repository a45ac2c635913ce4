-- The alert rules for one destination. A rule raises an alert by putting its details in the verdict,
-- under the name that pipeline/alerts/verdict.py gives that kind of alert.
--
-- An `attempt` has its `destination`, its `time` and its record's `key`. A failure also has:
--
--   exhausted_scope   empty, unless it was the last retry
--   silence           the id of the silence that covers it, if any
--   is_excused        whether it was made during a widespread failure
--   excused_ms        a function that says how long widespread failures lasted between two times
--
-- `rules` is pipeline/alerts/rules.py's `Rules`, and `health` is described in state.lua. `counts`
-- has the attempts in `rate_window`, and is nil where `failure_rate` is off.
--
-- page.lua does not pass on a success of a destination that has no streak and no open alert.
local clock = require('broker.clock')
local disabled = require('broker.health.disabled')
local exhausted = require('broker.health.exhausted')
local failing = require('broker.health.failing')
local incident = require('broker.health.incident')
local rate = require('broker.health.rate')
local state = require('broker.health.state')
local streak = require('broker.health.streak')

local alert_rules = {}

local function needs_streak_start(rules) return rules.failing_for_ms or rules.disable_after_ms end

-- With `recover_after`, an open alert is held until a success comes that long after the latest failure.
local function is_held(destination, health, rules, success_time)
  if not (rules.recover_after_ms and health.has_open_alert) then return false end
  return state.to_ms(success_time) - state.last_failure_ms(destination) < rules.recover_after_ms
end

-- Applies a success that is later than any that the destination has had.
function alert_rules.apply_latest_success(destination, health, rules, time)
  health.last_success = time
  if health.failures > 0 then
    streak.cut(destination, health)
    if needs_streak_start(rules) then failing.cut(destination, health) end
  end
  if not is_held(destination, health, rules, time) then streak.rearm(health, rules) end
  if health.failures == 0 and health.has_open_alert then disabled.undo_if_recovered(destination, time) end
end

-- Returns the verdict, or nil if there is no alert.
function alert_rules.judge_success(attempt, rules, health, counts)
  local destination = attempt.destination
  local is_latest = attempt.time >= health.last_success
  local is_in_window = counts and rate.add(counts, attempt.time, false)
  if is_latest then alert_rules.apply_latest_success(destination, health, rules, attempt.time) end
  if is_held(destination, health, rules, attempt.time) then return nil end

  local has_closed_rate = is_in_window and rate.close_if_low(counts, rules.rate)
  local is_healthy = health.failures == 0 and not (counts and rate.is_open(counts))
  local has_recovered = (is_latest or has_closed_rate) and is_healthy and health.has_open_alert
  if not has_recovered or disabled.since(destination) then return nil end
  health.has_open_alert = false
  incident.delete(destination)
  return {recovered = true}
end

-- Returns for how long the streak has lasted, less any widespread failure in that time.
local function age_of_streak(attempt, first_time)
  if not first_time then return 0 end
  local from_ms = state.to_ms(first_time)
  local to_ms = state.to_ms(attempt.time)
  return to_ms - from_ms - (attempt.excused_ms and attempt.excused_ms(from_ms, to_ms) or 0)
end

-- `first_time` is when the streak began, and is nil where no rule needs that.
local function raise_for_streak(verdict, attempt, rules, health, first_time)
  local destination = attempt.destination
  local age_ms = age_of_streak(attempt, first_time)
  local is_too_long = first_time and rules.failing_for_ms and age_ms >= rules.failing_for_ms
  verdict.level = streak.raise(health, rules)
  if is_too_long and not (rules.recover_after_ms and incident.has(destination, health, 'failing')) then
    verdict.failing = failing.raise(destination, first_time, attempt.time)
  end

  local reason = health.failures == rules.max and 'consecutive_failure' or is_too_long and 'failing_for'
  local may_disable = rules.auto_disable and age_ms >= (rules.disable_after_ms or 0)
  if reason and may_disable and not disabled.since(destination) then
    disabled.set_for_streak(destination, clock.now_ms, state.to_ms(first_time or streak.oldest_time(destination)))
    verdict.disabled_at = clock.now_ms
    verdict.reason = reason
  end
end

-- Counts a failure, and raises what is due unless the failure is silenced.
local function count_failure(verdict, attempt, rules, health, counts)
  local destination = attempt.destination
  local is_in_streak = rules.counted > 0 and attempt.time >= health.last_success
  local is_in_window = counts and rate.add(counts, attempt.time, true)
  local first_time
  if rules.recover_after_ms then state.note_failure(destination, attempt.time) end
  if is_in_streak then
    -- The rules may have changed since the last alert.
    if not rules.recover_after_ms then streak.rearm(health, rules) end
    first_time = needs_streak_start(rules) and failing.add(destination, health, attempt.time)
    streak.add(destination, health, rules, attempt.time, attempt.key)
  end
  if attempt.silence then return end

  if is_in_streak then raise_for_streak(verdict, attempt, rules, health, first_time) end
  if is_in_window then verdict.rate = rate.raise(counts, rules.rate) end
  if next(verdict) then incident.add(destination, health, verdict) end
end

local function is_newly_exhausted(attempt, rules)
  if attempt.exhausted_scope == '' or attempt.silence then return false end
  return rules.exhausted_window_ms == 0 or exhausted.start_window(attempt, rules.exhausted_window_ms)
end

-- Returns the verdict, or nil if there is no alert.
function alert_rules.judge_failure(attempt, rules, health, counts)
  local verdict = {}
  if not attempt.is_excused then count_failure(verdict, attempt, rules, health, counts) end
  if is_newly_exhausted(attempt, rules) then verdict.exhausted = true end
  return next(verdict) and verdict
end

return alert_rules
