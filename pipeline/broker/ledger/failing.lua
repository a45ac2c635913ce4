-- For `failing_for`: when a streak began.
--
-- A sorted set has the stamp of its first failure, and those of the newest, one of which is the
-- first after a late success. Past those, the streak seems younger than it is, and never older.
--include ledger/health.lua

local NEWEST = 126 -- With two more, Redis still keeps the set in its compact form.
local ANNOUNCED = 'announced' -- a member once the streak has had its alert; it sorts last

-- For a streak that began while the rule was off. Those at the floor came without a time.
local function copy_streak(destination, health)
  local failures, after = failures_key(destination), '(' .. health.floor .. '~'
  local members = call('ZRANGE', failures, '+', after, 'BYLEX', 'REV', 'LIMIT', 0, NEWEST)
  members[#members + 1] = call('ZRANGE', failures, after, '+', 'BYLEX', 'LIMIT', 0, 1)[1]
  for _, member in ipairs(members) do
    call('ZADD', failing_key(destination), 0, string.sub(member, 1, 19))
  end
end

-- Call it before the failure joins the streak. Returns the stamp of the streak's first.
local function add_failing(destination, health, stamp)
  if stamp == NO_STAMP then return nil end -- A time up to 1970 is a sender's unset one.
  local name = failing_key(destination)
  local first = health.count > 0 and call('ZRANGE', name, 0, 0)[1]
  if not first or first < health.floor or first == NO_STAMP or first == ANNOUNCED then
    call('DEL', name)
    if health.count > 0 then copy_streak(destination, health) end
    first = health.count > 0 and call('ZRANGE', name, 0, 0)[1]
  end
  call('ZADD', name, 0, stamp)
  if not first then return stamp end
  call('ZREMRANGEBYRANK', name, 1, -NEWEST - 2)
  return first < stamp and first or stamp
end

-- Call it after a success has cut the streak.
local function cut_failing(destination, health, stamp)
  if health.count == 0 then return call('DEL', failing_key(destination)) end
  call('ZREMRANGEBYLEX', failing_key(destination), '-', '[' .. stamp)
end

local function raise_failing(destination, first, stamp)
  if call('ZADD', failing_key(destination), 0, ANNOUNCED) == 0 then return nil end
  return {since = stamp_ms(first), ms = stamp_ms(stamp) - stamp_ms(first)}
end
