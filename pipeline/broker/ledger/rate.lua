-- For `failure_rate`: a destination's attempts and failures in each tenth of the window.
--
-- It is one array, stored as a packed struct: these three, and ten pairs of counts, the newest first.
--include ledger/health.lua

local WINDOW, NEWEST_TENTH, IS_OPEN, COUNTS, LAST = 1, 2, 3, 4, 23
local HEAD, HEAD_BYTES = '<ddBI4', 21 -- up to the newest tenth's attempts
local WHOLE = HEAD .. string.rep('I4', 19)
local pack, unpack_struct, floor = struct.pack, struct.unpack, math.floor

local function tenth_of(stamp, window) return floor(stamp_ms(stamp) * 10 / window) end

local function encode_rate(rate) return pack(WHOLE, unpack(rate, 1, LAST)) end

local function decode_rate(text, rule)
  local rate = text and {unpack_struct(WHOLE, text)}
  if rate and rate[WINDOW] == rule.window_ms then return rate end
  local is_open = rate and rate[IS_OPEN] or 0
  return {rule.window_ms, 0, is_open, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0}
end

-- Returns false for an attempt from before the window, which ends with the newest.
local function count_attempt(rate, stamp, failed)
  local tenth = tenth_of(stamp, rate[WINDOW])
  local age = rate[NEWEST_TENTH] - tenth
  if age >= 10 then return false end
  if age < 0 then
    for place = LAST, COUNTS, -1 do
      local from = place + 2 * age
      rate[place] = from >= COUNTS and rate[from] or 0
    end
    rate[NEWEST_TENTH], age = tenth, 0
  end
  local place = COUNTS + 2 * age
  rate[place] = rate[place] + 1
  if failed then rate[place + 1] = rate[place + 1] + 1 end
  return true
end

-- The common case, with no alert open: done on the text where it can be.
-- Returns the new text or array.
local function count_success(rate, stamp, rule)
  if type(rate) == 'string' then
    local window, newest, _, attempts = unpack_struct(HEAD, rate)
    if window == rule.window_ms and newest == tenth_of(stamp, window) then
      return pack(HEAD, window, newest, 0, attempts + 1) .. sub(rate, HEAD_BYTES + 1)
    end
  end
  if type(rate) ~= 'table' then rate = decode_rate(rate, rule) end
  rate[IS_OPEN] = 0
  count_attempt(rate, stamp, false)
  return rate
end

local function totals(rate)
  local attempts, failed = 0, 0
  for place = COUNTS, LAST, 2 do attempts, failed = attempts + rate[place], failed + rate[place + 1] end
  return attempts, failed
end

-- The facts of its alert, if one is due. That is then open.
local function raise_rate(rate, rule)
  if rate[IS_OPEN] == 1 then return nil end
  local attempts, failed = totals(rate)
  if attempts < rule.least or failed * 100 / attempts < rule.percent then return nil end
  rate[IS_OPEN] = 1
  return {attempts = attempts, failed = failed, ms = rate[WINDOW]}
end

-- Returns whether that closed its alert.
local function close_if_low(rate, rule)
  if rate[IS_OPEN] == 0 then return false end
  local attempts, failed = totals(rate)
  if failed * 200 / attempts >= rule.percent then return false end
  rate[IS_OPEN] = 0
  return true
end
