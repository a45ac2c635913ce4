-- Keeps a destination's streak: its failures since its latest success, by attempt time.
--
-- The failures are the members of a sorted set, each a time and a record key. Only the newest
-- `rules.counted` are kept. A success that arrives late removes from the oldest end, so the count
-- can never depend on an older one.
local state = require('broker.health.state')

local streak = {}

-- Returns the highest threshold that the streak has reached, or 0.
function streak.threshold_reached(health, rules)
  local highest = 0
  for _, threshold in ipairs(rules.thresholds) do
    if health.failures >= threshold.failures then highest = threshold.percent end
  end
  return highest
end

-- Lets the thresholds above the streak raise their alerts again.
function streak.rearm(health, rules)
  health.threshold = math.min(health.threshold, streak.threshold_reached(health, rules))
end

function streak.add(destination, health, rules, time, record_key)
  local key = state.streak_key(destination)
  health.failures = health.failures + redis.call('ZADD', key, 0, time .. record_key)
  if health.failures > rules.counted then
    redis.call('ZREMRANGEBYRANK', key, 0, -rules.counted - 1)
    health.failures = rules.counted
  end
end

-- Removes the failures up to the latest success.
function streak.cut(destination, health)
  local key = state.streak_key(destination)
  redis.call('ZREMRANGEBYLEX', key, '-', '(' .. health.last_success .. '~')
  health.failures = redis.call('ZCARD', key)
end

function streak.oldest_time(destination)
  local oldest = redis.call('ZRANGE', state.streak_key(destination), 0, 0)[1]
  return oldest and string.sub(oldest, 1, #state.NO_TIME)
end

-- Returns the alert's details if the streak has reached a threshold that has not had its alert.
function streak.raise(health, rules)
  local threshold = streak.threshold_reached(health, rules)
  if threshold <= health.threshold then return nil end
  health.threshold = threshold
  return {current = health.failures, max = rules.max, threshold = threshold}
end

return streak
