-- Decides how far the partitions' signs can be merged, so that one which leads does not decide alone.
--
-- Each batcher reports either that it has caught up, or how far in attempt time it has got. A round
-- takes in the signs that were there when it opened. It closes once every batcher that had caught up
-- has reported again, since entries may have come for it meanwhile. The signs are then merged up to the
-- horizon, which is the time of the slowest batcher that has not caught up.
local clock = require('broker.clock')
local context = require('broker.context')

local rounds = {}

-- These sorted sets have batchers: all by when they reported, those that have caught up by the round
-- that they saw, and the others by attempt time. A late one is no longer waited for.
local heard_key = context.prefix .. 'batchers'
local caught_up_key = context.prefix .. 'batchers_caught_up'
local behind_key = context.prefix .. 'batchers_behind'
local late_key = context.prefix .. 'batchers_late'
local state_key = context.prefix .. 'round'

-- A batcher reports each second. It waits this long for a silent one: see SILENT_AFTER in overview.py.
rounds.SILENT_AFTER_MS = 3000

local function lowest_score(key) return tonumber(redis.call('ZRANGE', key, 0, 0, 'WITHSCORES')[2]) end

local function forget(batcher)
  for _, key in ipairs({heard_key, caught_up_key, behind_key, late_key}) do redis.call('ZREM', key, batcher) end
end

-- The state has the `number` of the latest round and, while that is open, `newest_ms`, the time of its
-- newest sign. It has the `closed` round before that, and that round's `horizon_ms`.
function rounds.load()
  local text = redis.call('GET', state_key)
  local state = text and cjson.decode(text) or {number = 0, closed = 0}
  for _, batcher in ipairs(redis.call('ZRANGE', heard_key, '-inf', clock.now_ms - rounds.SILENT_AFTER_MS, 'BYSCORE')) do
    forget(batcher)
  end
  -- When the nodes start, the first batcher to report must wait for the others.
  if redis.call('EXISTS', heard_key) == 0 then state.started_at = clock.now_ms end
  return state
end

function rounds.save(state) redis.call('SET', state_key, cjson.encode(state)) end

function rounds.delete() redis.call('DEL', state_key, heard_key, caught_up_key, behind_key, late_key) end

-- `reached_ms` is nil if the batcher has caught up.
function rounds.note_report(state, batcher, reached_ms)
  local late_until = tonumber(redis.call('ZSCORE', late_key, batcher))
  local stays_late = reached_ms and late_until and reached_ms < math.max(late_until, state.merged_ms or 0)
  forget(batcher)
  redis.call('ZADD', heard_key, clock.now_ms, batcher)
  if stays_late then
    redis.call('ZADD', late_key, late_until, batcher)
  elseif reached_ms then
    redis.call('ZADD', behind_key, reached_ms, batcher)
  else
    redis.call('ZADD', caught_up_key, state.number, batcher)
  end
end

-- Stops waiting for the batchers that have yet to reach this time, until they have. Returns them.
function rounds.time_out(ms)
  local batchers = redis.call('ZRANGE', behind_key, '-inf', string.format('(%d', ms), 'BYSCORE')
  for _, batcher in ipairs(batchers) do
    redis.call('ZREM', behind_key, batcher)
    redis.call('ZADD', late_key, ms, batcher)
  end
  return batchers
end

function rounds.can_close(state)
  local is_starting = math.abs(clock.now_ms - (state.started_at or 0)) < rounds.SILENT_AFTER_MS
  if is_starting and redis.call('ZCARD', heard_key) < context.partitions then return false end
  return state.newest_ms and (lowest_score(caught_up_key) or state.number) >= state.number
end

-- Returns nil if every batcher has caught up.
function rounds.horizon_ms() return lowest_score(behind_key) end

return rounds
