-- A destination's streak: its failures since its latest success, by attempt time.
--
-- They are the members of a sorted set, each a stamp and a record key. Only the newest are kept: a
-- late success clears from the oldest end, so those are all that the count can ever depend on.
--include ledger/health.lua

-- The highest threshold that a streak of `count` has reached.
local function reached(levels, count)
  local highest = 0
  for _, level in ipairs(levels) do
    if count >= level.failures then highest = level.threshold end
  end
  return highest
end

local function add_failure(destination, health, member, rules)
  local failures = failures_key(destination)
  health.count = health.count + call('ZADD', failures, 0, member)
  if health.count > rules.counted then
    call('ZREMRANGEBYRANK', failures, 0, -rules.counted - 1)
    health.count = rules.counted
  end
end

local function cut_streak(destination, health, stamp, rules)
  local failures = failures_key(destination)
  call('ZREMRANGEBYLEX', failures, '-', '(' .. stamp .. '~')
  health.count = call('ZCARD', failures)
  health.announced = math.min(health.announced, reached(rules.levels, health.count))
end

-- The facts of its alert, if one is due. It is then announced.
local function raise_level(health, rules)
  local threshold = reached(rules.levels, health.count)
  if threshold <= health.announced then return nil end
  health.announced = threshold
  return {current = health.count, max = rules.max, threshold = threshold}
end
