-- What the ledger knows of a destination.
--
-- A stamp is a time in ns as 19 digits, which compare as text; a Lua number would round them.
-- `floor` is the stamp of the latest success, and `count` the streak of failures after it.
--include clock.lua

local health_key, disabled_key, rates_key = prefix .. 'health', prefix .. 'disabled', prefix .. 'rates'
-- The disabled marks that a sender's own records are known to have, or to have had.
local mirrored_key = prefix .. 'mirrored'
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

local function decode_health(destination, text)
  local health = text and parse_health(text)
  if text and not health then clear_failures(destination) end
  return health or {floor = '0000000000000000000', count = 0, announced = 0, alerted = '0'}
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

-- Enables a destination, and clears its failures. Those before `stamp` will not count either. An
-- alert stays open, for a success to close.
local function start_afresh(destination, stamp)
  local health = decode_health(destination, call('HGET', health_key, destination))
  health.count, health.announced = 0, 0
  if stamp > health.floor then health.floor = stamp end
  clear_failures(destination)
  call('HSET', health_key, destination, encode_health(health))
  call('HDEL', disabled_key, destination)
  call('HDEL', mirrored_key, destination)
end
