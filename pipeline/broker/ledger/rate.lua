-- For `failure_rate`: a destination's attempts and failures in each tenth of the window.
--
-- It is one array, stored as msgpack: these three, and then a ring of ten pairs of counts.
--include ledger/health.lua

local WINDOW, IS_OPEN, NEWEST_TENTH = 1, 2, 3

local function ring_place(tenth) return 4 + tenth % 10 * 2 end

local function decode_rate(text, rule)
  local rate = text and cmsgpack.unpack(text)
  if rate and rate[WINDOW] == rule.window_ms then return rate end
  local is_open = rate and rate[IS_OPEN] or false
  return {rule.window_ms, is_open, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0}
end

-- Returns false for an attempt from before the window, which ends with the newest.
local function count_attempt(rate, stamp, failed)
  local tenth, newest = math.floor(stamp_ms(stamp) * 10 / rate[WINDOW]), rate[NEWEST_TENTH]
  if tenth <= newest - 10 then return false end
  for passed = math.max(newest + 1, tenth - 9), tenth do
    local place = ring_place(passed)
    rate[place], rate[place + 1], rate[NEWEST_TENTH] = 0, 0, passed
  end
  local place = ring_place(tenth)
  rate[place] = rate[place] + 1
  if failed then rate[place + 1] = rate[place + 1] + 1 end
  return true
end

local function totals(rate)
  local attempts, failed = 0, 0
  for place = 4, 22, 2 do attempts, failed = attempts + rate[place], failed + rate[place + 1] end
  return attempts, failed
end

-- The facts of its alert, if one is due.
local function high_rate(rate, rule)
  if rate[IS_OPEN] then return nil end
  local attempts, failed = totals(rate)
  if attempts < rule.least or failed * 100 / attempts < rule.percent then return nil end
  return {attempts = attempts, failed = failed, ms = rate[WINDOW]}
end

-- Returns whether that closed its alert.
local function close_if_low(rate, rule)
  if not rate[IS_OPEN] then return false end
  local attempts, failed = totals(rate)
  rate[IS_OPEN] = failed * 200 / attempts >= rule.percent
  return not rate[IS_OPEN]
end
