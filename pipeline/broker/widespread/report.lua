-- Takes a batcher's signs, merges all that can be merged, and returns the spans. See rounds.lua.
local clock = require('broker.clock')
local context = require('broker.context')
local due = require('broker.widespread.due')
local pending = require('broker.widespread.pending')
local rounds = require('broker.widespread.rounds')
local signs = require('broker.health.signs')
local silences = require('broker.health.silences')
local spans = require('broker.health.spans')
local widespread = require('broker.health.widespread')

local SIGNS_PER_CALL = 2000
-- Past this many, the signs are merged without the partitions that are behind.
local MAX_PENDING = 50000
-- The batchers report often for this long after one of them has had to wait.
local WANTED_MS = 2000

-- Returns whether it has merged all the signs up to that time.
local function merge(detector, state, until_ms)
  local taken = pending.take(until_ms, SIGNS_PER_CALL)
  for _, sign in ipairs(taken) do
    detector.note(signs.source_of(sign.destination), sign.ms, sign.has_failed, sign.partition)
    local span = sign.has_failed and spans.current(detector.stored)
    if span and not span.is_heard then span.is_heard = not silences.find(sign.destination, sign.ms) end
    state.merged_ms = math.max(state.merged_ms or 0, sign.ms)
  end
  if #taken > 0 then detector.save() end
  return #taken < SIGNS_PER_CALL
end

local function describe(stored, rule, reply)
  reply.spans = {}
  for i, span in ipairs(stored.spans) do reply.spans[i] = {since = span.since, ended_at = span.ended_at} end
  local alert, _, is_waiting = due.find(stored)
  reply.alert = alert
  reply.has_alert_to_come = is_waiting
  reply.only_sources = {}
  for i, sign in ipairs(#stored.signs < rule.tenants and stored.signs or {}) do reply.only_sources[i] = sign.source end
end

return function(args)
  local state = rounds.load()
  local reply = {round = state.number + 1}
  pending.add(args.partition, args.signs or {})
  local count = pending.count()
  if not state.newest_ms and (count > 0 or args.is_waiting) then
    state.number = state.number + 1
    state.newest_ms = pending.newest_ms()
  end
  rounds.note_report(state, args.partition .. ' ' .. context.node, args.reached_ms)
  if args.timed_out_ms then reply.late_batchers = rounds.time_out(args.timed_out_ms) end
  if count > MAX_PENDING then rounds.time_out(state.newest_ms) end

  local detector = widespread.open(args.rule, function() return 0 end)
  local horizon_ms = rounds.horizon_ms()
  if rounds.can_close(state) and merge(detector, state, math.min(state.newest_ms, horizon_ms or math.huge)) then
    state.closed = state.number
    state.horizon_ms = horizon_ms
    state.newest_ms = nil
  end
  if args.is_waiting then state.wanted_at = clock.now_ms end
  rounds.save(state)

  reply.closed_round = state.closed
  reply.horizon_ms = state.horizon_ms
  reply.is_wanted = math.abs(clock.now_ms - (state.wanted_at or 0)) < WANTED_MS
  describe(detector.stored, args.rule, reply)
  return reply
end
