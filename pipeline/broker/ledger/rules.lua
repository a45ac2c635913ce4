-- The alert rules. Each raises an alert by putting its facts in the verdict, under its kind's name.
--
-- An `attempt` has its `destination`, `stamp`, record `key` and `exhausted_scope`. `rate` is given
-- only where that rule is on.
--include clock.lua
--include ledger/streak.lua
--include ledger/disabling.lua
--include ledger/failing.lua
--include ledger/rate.lua
--include ledger/silenced.lua

-- For a success that is the destination's latest.
local function end_streak_at(destination, stamp, rules, health)
  health.floor = stamp
  if health.count > 0 then
    cut_streak(destination, health, stamp, rules)
    if rules.failing_for_ms then cut_failing(destination, health, stamp) end
  end
  if health.count == 0 and health.alerted == '1' then take_back(destination, stamp) end
end

local function judge_success(attempt, rules, health, rate)
  local destination, stamp = attempt.destination, attempt.stamp
  local is_latest = stamp >= health.floor
  local closed = rate and count_attempt(rate, stamp, false) and close_if_low(rate, rules.rate)
  if is_latest then end_streak_at(destination, stamp, rules, health) end
  local is_well = health.count == 0 and not (rate and rate[IS_OPEN] == 1)
  if (is_latest or closed) and is_well and health.alerted == '1'
      and call('HEXISTS', disabled_key, destination) == 0 then
    health.alerted = '0'
    return {recovered = true}
  end
end

local function is_newly_exhausted(scope, rules)
  local window = rules.exhausted_window_ms
  return window == 0 or call('SET', prefix .. 'exhausted:' .. scope, 1, 'NX', 'PX', window)
end

-- Returns the verdict, unless it is empty; and the id of the silence that held it back, if any.
local function judge_failure(attempt, rules, health, rate)
  local destination, stamp, verdict = attempt.destination, attempt.stamp, {}
  local is_in_streak, first = rules.counted > 0 and stamp >= health.floor, nil
  local is_in_window = rate and count_attempt(rate, stamp, true)
  if is_in_streak then
    -- The rules may have changed since the last alert.
    health.announced = math.min(health.announced, reached(rules.levels, health.count))
    first = rules.failing_for_ms and add_failing(destination, health, stamp)
    add_failure(destination, health, stamp .. attempt.key, rules)
  end
  local silence = find_silence(destination, stamp_ms(stamp))
  if silence then return nil, silence end

  if is_in_streak then
    local is_too_long = first and stamp_ms(stamp) - stamp_ms(first) >= rules.failing_for_ms
    verdict.level = raise_level(health, rules)
    verdict.failing = is_too_long and raise_failing(destination, first, stamp) or nil
    local reason = health.count == rules.max and 'consecutive_failure' or is_too_long and 'failing_for'
    if reason and rules.auto_disable and call('HEXISTS', disabled_key, destination) == 0 then
      set_mark(destination, string.format('%d', now), 'logmq')
      verdict.disabled_at, verdict.reason = now, reason
    end
  end
  verdict.rate = is_in_window and raise_rate(rate, rules.rate) or nil
  if next(verdict) then health.alerted = '1' end
  if attempt.exhausted_scope ~= '' and is_newly_exhausted(attempt.exhausted_scope, rules) then
    verdict.exhausted = true
  end
  return next(verdict) and verdict
end
