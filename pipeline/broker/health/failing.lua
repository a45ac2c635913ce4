-- Knows when a streak began, for the rules `failing_for` and `disable_after`.
--
-- A sorted set has the time of the streak's first failure, and the times of its newest ones. When a
-- late success removes the first, the oldest that is left becomes the start. If the true start was
-- among the times that are not kept, the streak seems shorter than it is, so an alert can come
-- late but never early.
local state = require('broker.health.state')

local failing = {}

-- With the first time and ALERTED, that makes 128 members, which Redis still stores compactly.
local NEWEST_KEPT = 126
-- This member says that the streak has had its alert. It sorts after every time.
local ALERTED = 'announced'

-- Fills the set for a streak that began while the rule was off. Failures that were imported without
-- a time have that of the last success, and are skipped.
local function copy_from_streak(destination, health)
  local streak_key = state.streak_key(destination)
  local after = '(' .. health.last_success .. '~'
  local members = redis.call('ZRANGE', streak_key, '+', after, 'BYLEX', 'REV', 'LIMIT', 0, NEWEST_KEPT)
  members[#members + 1] = redis.call('ZRANGE', streak_key, after, '+', 'BYLEX', 'LIMIT', 0, 1)[1]
  for _, member in ipairs(members) do
    redis.call('ZADD', state.failing_key(destination), 0, string.sub(member, 1, #state.NO_TIME))
  end
end

-- Call this before the failure joins the streak. Returns the time of the streak's first failure.
function failing.add(destination, health, time)
  if time == state.NO_TIME then return nil end -- A time up to 1970 means that the sender set none.
  local key = state.failing_key(destination)
  local first = health.failures > 0 and redis.call('ZRANGE', key, 0, 0)[1]
  if not first or first < health.last_success or first == state.NO_TIME or first == ALERTED then
    redis.call('DEL', key)
    if health.failures > 0 then copy_from_streak(destination, health) end
    first = health.failures > 0 and redis.call('ZRANGE', key, 0, 0)[1]
  end
  redis.call('ZADD', key, 0, time)
  if not first then return time end
  redis.call('ZREMRANGEBYRANK', key, 1, -NEWEST_KEPT - 2)
  return first < time and first or time
end

-- Call this after a success has cut the streak.
function failing.cut(destination, health)
  local key = state.failing_key(destination)
  if health.failures == 0 then return redis.call('DEL', key) end
  redis.call('ZREMRANGEBYLEX', key, '-', '[' .. health.last_success)
end

-- Returns the alert's details, unless this streak has had its alert.
function failing.raise(destination, first_time, time)
  if redis.call('ZADD', state.failing_key(destination), 0, ALERTED) == 0 then return nil end
  return {since = state.to_ms(first_time), ms = state.to_ms(time) - state.to_ms(first_time)}
end

return failing
