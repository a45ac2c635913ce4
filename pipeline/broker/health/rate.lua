-- Counts a destination's attempts and failures in each tenth of the window, for `failure_rate`.
--
-- The counts are one array, stored as a packed struct. It starts with the window in ms, the number
-- of the newest tenth, and whether the alert is open. Ten pairs follow, the newest first: a tenth's
-- attempts, and its failures.
local state = require('broker.health.state')

local rate = {}

local WINDOW = 1
local NEWEST_TENTH = 2
local IS_OPEN = 3
local FIRST_COUNT = 4
local LAST_COUNT = 23

-- The head of the struct ends with the newest tenth's attempts.
local HEAD = '<ddBI4'
local HEAD_BYTES = 21
local WHOLE = HEAD .. string.rep('I4', 19)

local function tenth_of(time, window_ms) return math.floor(state.to_ms(time) * 10 / window_ms) end

function rate.encode(counts) return struct.pack(WHOLE, unpack(counts, 1, LAST_COUNT)) end

-- Counting starts again if `rate_window` has changed.
function rate.decode(text, rule)
  local counts = text and {struct.unpack(WHOLE, text)}
  if counts and counts[WINDOW] == rule.window_ms then return counts end
  local is_open = counts and counts[IS_OPEN] or 0
  return {rule.window_ms, 0, is_open, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0}
end

function rate.is_open(counts) return counts[IS_OPEN] == 1 end

function rate.close(counts) counts[IS_OPEN] = 0 end

-- The window ends with the newest attempt. Returns false for an attempt from before the window.
function rate.add(counts, time, has_failed)
  local tenth = tenth_of(time, counts[WINDOW])
  local age = counts[NEWEST_TENTH] - tenth
  if age >= 10 then return false end
  if age < 0 then
    for index = LAST_COUNT, FIRST_COUNT, -1 do
      local from = index + 2 * age
      counts[index] = from >= FIRST_COUNT and counts[from] or 0
    end
    counts[NEWEST_TENTH] = tenth
    age = 0
  end
  local index = FIRST_COUNT + 2 * age
  counts[index] = counts[index] + 1
  if has_failed then counts[index + 1] = counts[index + 1] + 1 end
  return true
end

-- Counts a success of a healthy destination. `counts` may still be packed, and stays so if the
-- success falls in the newest tenth. Returns the new counts.
function rate.add_success_if_healthy(counts, time, rule)
  if type(counts) == 'string' then
    local window_ms, newest_tenth, _, attempts = struct.unpack(HEAD, counts)
    if window_ms == rule.window_ms and newest_tenth == tenth_of(time, window_ms) then
      return struct.pack(HEAD, window_ms, newest_tenth, 0, attempts + 1) .. string.sub(counts, HEAD_BYTES + 1)
    end
  end
  if type(counts) ~= 'table' then counts = rate.decode(counts, rule) end
  rate.close(counts)
  rate.add(counts, time, false)
  return counts
end

local function totals(counts)
  local attempts = 0
  local failed = 0
  for index = FIRST_COUNT, LAST_COUNT, 2 do
    attempts = attempts + counts[index]
    failed = failed + counts[index + 1]
  end
  return attempts, failed
end

-- Opens the alert and returns its details, if the rate is high and the alert is not open yet.
function rate.raise(counts, rule)
  if rate.is_open(counts) then return nil end
  local attempts, failed = totals(counts)
  if attempts < rule.min_attempts or failed * 100 / attempts < rule.percent then return nil end
  counts[IS_OPEN] = 1
  return {attempts = attempts, failed = failed, ms = counts[WINDOW]}
end

-- Closes the alert if the rate is under half of the rule's. Returns whether it did.
function rate.close_if_low(counts, rule)
  if not rate.is_open(counts) then return false end
  local attempts, failed = totals(counts)
  if failed * 200 / attempts >= rule.percent then return false end
  rate.close(counts)
  return true
end

return rate
