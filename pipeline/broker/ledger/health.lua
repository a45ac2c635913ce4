-- What the ledger knows of a destination.
--
-- A stamp is a time in ns as 19 digits, which compare as text; a Lua number would round them.
-- `floor` is the stamp of the latest success, and `count` the streak of failures after it.
--include clock.lua

local health_key, rates_key = prefix .. 'health', prefix .. 'rates'
local function failures_key(destination) return prefix .. 'failures:' .. destination end
local function failing_key(destination) return prefix .. 'failing:' .. destination end

local sub = string.sub

local FORGET_AFTER = 30 * 86400
local today = tonumber(clock[1])

local function stamp_ms(stamp) return tonumber(sub(stamp, 1, 13)) end

local function clear_failures(destination)
  call('DEL', failures_key(destination), failing_key(destination))
  call('HDEL', rates_key, destination)
end

-- Returns nil for a streak that is forgotten, or for text that logmq did not write.
local function parse_health(text)
  local floor, seen, count, announced, alerted = string.match(text, '(%d+) (%d+) (%d+) (%d+) (%d)')
  if not seen or today - seen >= FORGET_AFTER then return nil end
  return {floor = floor, count = count + 0, announced = announced + 0, alerted = alerted}
end

-- That an alert is open is never forgotten, or nothing would resolve its incident.
local function has_open_alert(text) return text and sub(text, -2) == ' 1' end

local NO_STAMP = '0000000000000000000'

local function decode_health(destination, text)
  local health = text and parse_health(text)
  if text and not health then clear_failures(destination) end
  return health
    or {floor = NO_STAMP, count = 0, announced = 0, alerted = has_open_alert(text) and '1' or '0'}
end

local function encode_health(health)
  return string.format(
    '%s %d %d %d %s', health.floor, today, health.count, health.announced, health.alerted)
end

-- The common case, done on the text: a newer success, no streak and no open alert. Returns the new
-- text, or false. The text starts with the floor, so it sorts after a stamp that equals that.
local NO_STREAK = ' 0 0 0'
local routine_tail = ' ' .. today .. NO_STREAK
local function note_routine_success(text, stamp)
  return text and sub(text, -#NO_STREAK) == NO_STREAK and stamp > text and stamp .. routine_tail
end
