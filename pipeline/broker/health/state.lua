-- Stores each destination's health as one short text in a hash. Decoded, it has:
--
--   last_success     the time of the latest success
--   failures         the length of the streak after that
--   threshold        the highest threshold that has had its alert
--   has_open_alert   whether `recovered` is still to be sent
--
-- A time here is in ns, written as 19 digits, since a Lua number would round it. Two such times
-- compare correctly as text.
local clock = require('broker.clock')
local context = require('broker.context')

local sub = string.sub

local state = {
  key = context.prefix .. 'health',
  rates_key = context.prefix .. 'rates',
  -- For `recover_after`, this hash has the time of each destination's latest failure, in ms.
  last_failures_key = context.prefix .. 'last_failures',
  -- Enabling a destination moves its `last_success` forward. This hash has that time, and then the
  -- time of the success that it replaced.
  moved_key = context.prefix .. 'moved_successes',
  NO_TIME = '0000000000000000000',
}

local FORGET_AFTER_SECONDS = 30 * 86400

function state.streak_key(destination) return context.prefix .. 'failures:' .. destination end

function state.failing_key(destination) return context.prefix .. 'failing:' .. destination end

function state.exhausted_key(scope) return context.prefix .. 'exhausted:' .. scope end

function state.to_ms(time) return tonumber(sub(time, 1, 13)) end

local last_failures_key = state.last_failures_key
local moved_key = state.moved_key

function state.last_failure_ms(destination) return tonumber(redis.call('HGET', last_failures_key, destination) or 0) end

function state.note_failure(destination, time)
  if state.to_ms(time) > state.last_failure_ms(destination) then
    redis.call('HSET', last_failures_key, destination, sub(time, 1, 13))
  end
end

function state.real_last_success(destination, health)
  local moved_to, real = string.match(redis.call('HGET', moved_key, destination) or '', '(%d+) (%d+)')
  return moved_to == health.last_success and real or health.last_success
end

function state.has_succeeded_since(destination, health, ms)
  if state.to_ms(health.last_success) < ms then return false end
  local time = state.real_last_success(destination, health)
  return time ~= state.NO_TIME and state.to_ms(time) >= ms
end

-- Makes failures from before this time count for nothing, as a success would.
function state.move_last_success(destination, health, time)
  if time <= health.last_success then return end
  redis.call('HSET', moved_key, destination, time .. ' ' .. state.real_last_success(destination, health))
  health.last_success = time
end

local function delete_streak(destination)
  redis.call('DEL', state.streak_key(destination), state.failing_key(destination))
  redis.call('HDEL', last_failures_key, destination)
end

function state.clear_streak(destination, health)
  delete_streak(destination)
  health.failures = 0
  health.threshold = 0
end

-- Deletes all that the rules keep of a destination beside its health. Erasure relies on this.
function state.clear_failures(destination)
  delete_streak(destination)
  redis.call('HDEL', state.rates_key, destination)
  redis.call('HDEL', moved_key, destination)
end

-- Returns nil if the streak is old enough to be forgotten, or if logmq did not write the text.
function state.parse(text)
  local last_success, seen, failures, threshold, alerted = string.match(text, '(%d+) (%d+) (%d+) (%d+) (%d)')
  if not seen or clock.seconds - seen >= FORGET_AFTER_SECONDS then return nil end
  return {
    last_success = last_success,
    failures = tonumber(failures),
    threshold = tonumber(threshold),
    has_open_alert = alerted == '1',
  }
end

-- An open alert outlives a forgotten streak, or nothing would ever resolve its incident.
function state.has_open_alert(text) return text and sub(text, -2) == ' 1' end

-- `text` is false for a destination that is new.
function state.decode(destination, text)
  local health = text and state.parse(text)
  if health then return health end
  if text then state.clear_failures(destination) end
  return {last_success = state.NO_TIME, failures = 0, threshold = 0, has_open_alert = state.has_open_alert(text)}
end

function state.encode(health)
  return string.format('%s %d %d %d %d',
    health.last_success, clock.seconds, health.failures, health.threshold, health.has_open_alert and 1 or 0)
end

function state.load(destination) return state.decode(destination, redis.call('HGET', state.key, destination)) end

function state.save(destination, health) redis.call('HSET', state.key, destination, state.encode(health)) end

local HEALTHY = ' 0 0 0'
local healthy_tail = ' ' .. clock.seconds .. HEALTHY

function state.is_healthy(text) return sub(text, -#HEALTHY) == HEALTHY end

-- Most attempts are a newer success of a healthy destination, and this handles those without
-- decoding. Returns the new text, or false in any other case. The text starts with the last
-- success, so comparing with the whole text tells whether `time` is later.
function state.add_success_if_healthy(text, time)
  return text and sub(text, -#HEALTHY) == HEALTHY and time > text and time .. healthy_tail
end

return state
