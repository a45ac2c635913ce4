-- A destination's streak: its failures since its latest success, by attempt time.
--
-- A stamp is a time in ns as 19 digits, which compare as text; a Lua number would round them.
-- `floor` is the stamp of the latest success. The failures after it are the members of a sorted
-- set, each a stamp and a record key. Only the newest `max` are kept: a late success clears from
-- the oldest end, so those are all that the count can ever depend on.

local health_key, disabled_key = prefix .. 'health', prefix .. 'disabled'
-- The disabled marks that a sender's own records are known to have, or to have had.
local mirrored_key = prefix .. 'mirrored'
local function failures_key(destination) return prefix .. 'failures:' .. destination end

local FORGET_AFTER = 30 * 86400
local today = tonumber(clock[1])

-- Returns nil for a streak that is forgotten, or for text that logmq did not write.
local function parse_health(text)
  local floor, seen, count, announced, alerted = string.match(text, '(%d+) (%d+) (%d+) (%d+) (%d)')
  if not seen or today - seen >= FORGET_AFTER then return nil end
  return {floor = floor, count = count + 0, announced = announced + 0, alerted = alerted}
end

local function decode_health(destination, text)
  local health = text and parse_health(text)
  if text and not health then call('DEL', failures_key(destination)) end
  return health or {floor = '0000000000000000000', count = 0, announced = 0, alerted = '0'}
end

local function encode_health(health)
  return string.format(
    '%s %d %d %d %s', health.floor, today, health.count, health.announced, health.alerted)
end

-- Enables a destination, and clears its failures. Those before `stamp` will not count either. An
-- alert stays open, for a success to close.
local function start_afresh(destination, stamp)
  local health = decode_health(destination, call('HGET', health_key, destination))
  health.count, health.announced = 0, 0
  if stamp > health.floor then health.floor = stamp end
  call('DEL', failures_key(destination))
  call('HSET', health_key, destination, encode_health(health))
  call('HDEL', disabled_key, destination)
  call('HDEL', mirrored_key, destination)
end

-- The highest threshold that a streak of `count` has reached.
local function reached(levels, count)
  local highest = 0
  for _, level in ipairs(levels) do
    if count >= level.failures then highest = level.threshold end
  end
  return highest
end

-- The common case, done on the text: a newer success and no streak. Returns the new text, or false.
local NO_STREAK = ' 0 0 0'
local routine_tail = ' ' .. today .. NO_STREAK
local function note_routine_success(text, stamp)
  return text and string.sub(text, -#NO_STREAK) == NO_STREAK and stamp > string.sub(text, 1, 19)
    and stamp .. routine_tail
end

local function add_failure(destination, health, member, rules)
  local failures = failures_key(destination)
  health.count = health.count + call('ZADD', failures, 0, member)
  if health.count > rules.max then
    call('ZREMRANGEBYRANK', failures, 0, -rules.max - 1)
    health.count = rules.max
  end
end

-- A rule raises an alert by putting its facts in `verdict`, under the name of its kind.

local function note_success(verdict, destination, health, stamp, rules)
  if stamp < health.floor then return end
  health.floor = stamp
  if health.count > 0 then
    local failures = failures_key(destination)
    call('ZREMRANGEBYLEX', failures, '-', '(' .. stamp .. '~')
    health.count = call('ZCARD', failures)
    health.announced = math.min(health.announced, reached(rules.levels, health.count))
  end
  if health.count == 0 and health.alerted == '1' then
    health.alerted, verdict.recovered = '0', true
  end
end

local function note_failure(verdict, destination, health, stamp, key, rules)
  if rules.max == 0 or stamp < health.floor then return end
  -- The rules may have changed since the last alert.
  health.announced = math.min(health.announced, reached(rules.levels, health.count))
  add_failure(destination, health, stamp .. key, rules)

  local threshold = reached(rules.levels, health.count)
  if threshold > health.announced then
    health.announced = threshold
    verdict.level = {current = health.count, max = rules.max, threshold = threshold}
  end
  if rules.auto_disable and health.count == rules.max
      and call('HSETNX', disabled_key, destination, now) == 1 then
    verdict.disabled_at, verdict.reason = now, 'consecutive_failure'
  end
  if next(verdict) then health.alerted = '1' end
end
