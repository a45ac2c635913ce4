-- Stores whether a destination is disabled, and by whom. `disabled_at` is a time in ms, as text.
local changes = require('broker.health.changes')
local context = require('broker.context')
local state = require('broker.health.state')

local disabled = {
  key = context.prefix .. 'disabled',
  -- This hash has who last disabled a destination, and when. It stays when logmq undoes its own.
  by_key = context.prefix .. 'disabled_by',
  -- This hash has the `disabled_at` that Outpost's own record is known to have, or to have had.
  mirrored_key = context.prefix .. 'mirrored',
}

-- Returns `disabled_at`, or false if the destination is enabled.
function disabled.since(destination) return redis.call('HGET', disabled.key, destination) end

function disabled.was_by_logmq(destination, disabled_at)
  return redis.call('HGET', disabled.by_key, destination) == 'logmq ' .. disabled_at
end

function disabled.set(destination, disabled_at, by)
  redis.call('HSET', disabled.key, destination, disabled_at)
  redis.call('HSET', disabled.by_key, destination, by .. ' ' .. disabled_at)
end

-- Call this when a success has emptied the streak. If the success was made before logmq disabled
-- the destination, logmq was working through a backlog and the destination had already recovered.
function disabled.undo_if_wrong(destination, success_time)
  local disabled_at = disabled.since(destination)
  if not (disabled_at and disabled.was_by_logmq(destination, disabled_at)) then return end
  if state.to_ms(success_time) > tonumber(disabled_at) then return end
  redis.call('HDEL', disabled.key, destination)
  changes.add(destination, 'enabled', 'logmq')
end

function disabled.clear(destination)
  for _, key in ipairs({disabled.key, disabled.by_key, disabled.mirrored_key}) do
    redis.call('HDEL', key, destination)
  end
end

-- Enables a destination, and clears its streak. A failure from before `time` that arrives later
-- does not count either. An open alert stays open until a success closes it.
function disabled.enable(destination, time, by)
  local health = state.load(destination)
  health.failures = 0
  health.threshold = 0
  if time > health.last_success then health.last_success = time end
  state.clear_failures(destination)
  state.save(destination, health)
  disabled.clear(destination)
  changes.add(destination, 'enabled', by)
end

return disabled
