-- Stores whether a destination is disabled, and by whom. `disabled_at` is a time in ms, as text.
local changes = require('broker.health.changes')
local context = require('broker.context')
local state = require('broker.health.state')
local transfers = require('broker.transfer.queues')

local disabled = {
  key = context.prefix .. 'disabled',
  -- This hash has who last disabled a destination, and when. It stays when logmq undoes its own.
  by_key = context.prefix .. 'disabled_by',
  -- This hash has the `disabled_at` that Outpost's own record is known to have, or to have had.
  mirrored_key = context.prefix .. 'mirrored',
  -- This sorted set has the destinations that logmq disabled, scored by when their streaks began.
  streak_starts_key = context.prefix .. 'disabled_streaks',
}

local streak_starts_key = disabled.streak_starts_key

-- Sets a destination's `disabled_at`, or deletes it if that is nil. Senders look in the main stream's
-- hash, so that lists the destinations of every partition.
function disabled.list(destination, disabled_at)
  if disabled_at then
    redis.call('HSET', disabled.key, destination, disabled_at)
  elseif redis.call('HDEL', disabled.key, destination) == 0 then
    return
  end
  transfers.leave_to_main('disabled', {destination = destination, at = disabled_at})
end

-- Returns `disabled_at`, or false if the destination is enabled.
function disabled.since(destination) return redis.call('HGET', disabled.key, destination) end

-- Returns who disabled the destination at that time, or nil if that was not recorded.
function disabled.by(destination, disabled_at)
  local by, at = string.match(redis.call('HGET', disabled.by_key, destination) or '', '(%S+) (%d+)')
  return at == disabled_at and by or nil
end

function disabled.was_by_logmq(destination, disabled_at) return disabled.by(destination, disabled_at) == 'logmq' end

function disabled.set(destination, disabled_at, by)
  disabled.list(destination, disabled_at)
  redis.call('HSET', disabled.by_key, destination, by .. ' ' .. disabled_at)
end

function disabled.set_for_streak(destination, now_ms, streak_start_ms)
  disabled.set(destination, string.format('%d', now_ms), 'logmq')
  redis.call('ZADD', streak_starts_key, streak_start_ms, destination)
end

-- Returns `disabled_at` if the destination is disabled, and logmq did that.
local function by_logmq_since(destination)
  local disabled_at = disabled.since(destination)
  return disabled_at and disabled.was_by_logmq(destination, disabled_at) and disabled_at
end

local function undo(destination)
  disabled.list(destination, nil)
  redis.call('ZREM', streak_starts_key, destination)
  changes.add(destination, 'enabled', 'logmq')
end

-- Call this when a success has emptied the streak. If the success was made before logmq disabled
-- the destination, logmq was working through a backlog and the destination had already recovered.
function disabled.undo_if_recovered(destination, success_time)
  local disabled_at = by_logmq_since(destination)
  if disabled_at and state.to_ms(success_time) <= tonumber(disabled_at) then undo(destination) end
end

-- Enables the destinations that logmq disabled for a streak that began since then, and before
-- `until_ms` if that is given. Returns them.
function disabled.undo_for_streaks_since(ms, until_ms)
  local enabled = {}
  for _, destination in ipairs(redis.call('ZRANGE', streak_starts_key, ms, until_ms or '+inf', 'BYSCORE')) do
    if by_logmq_since(destination) then
      undo(destination)
      enabled[#enabled + 1] = destination
    end
  end
  return enabled
end

function disabled.clear(destination)
  disabled.list(destination, nil)
  redis.call('HDEL', disabled.by_key, destination)
  redis.call('HDEL', disabled.mirrored_key, destination)
  redis.call('ZREM', streak_starts_key, destination)
end

-- Enables a destination, and clears its streak. A failure from before `time` that arrives later
-- does not count either. An open alert stays open until a success closes it.
function disabled.enable(destination, time, by)
  local health = state.load(destination)
  state.clear_streak(destination, health)
  redis.call('HDEL', state.rates_key, destination)
  state.move_last_success(destination, health, time)
  state.save(destination, health)
  disabled.clear(destination)
  changes.add(destination, 'enabled', by)
end

return disabled
