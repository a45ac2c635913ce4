-- Takes a message, a record or a destination out of one stream's keys, and puts it into another's.
local bound = require('broker.relay.bound')
local context = require('broker.context')
local dead_letters = require('broker.stream.dead_letters')
local disabled = require('broker.health.disabled')
local fifo = require('broker.parking.fifo')
local incident = require('broker.health.incident')
local lists = require('broker.lists')
local queues = require('broker.parking.queues')
local records = require('broker.records')
local state = require('broker.health.state')

local packing = {}

-- These hashes have a field for each destination.
local HASHES = {
  health = state.key,
  rates = state.rates_key,
  last_failures = state.last_failures_key,
  moved_successes = state.moved_key,
  incidents = incident.key,
  disabled = disabled.key,
  disabled_by = disabled.by_key,
  mirrored = disabled.mirrored_key,
}
-- Each destination has these sorted sets, whose scores are all 0.
local SETS = {failures = state.streak_key, failing = state.failing_key}

function packing.pack_destination(destination)
  local packed = {destination = destination, fields = {}, sets = {}}
  for name, key in pairs(HASHES) do
    packed.fields[name] = redis.call('HGET', key, destination) or nil
    -- The main stream goes on listing every disabled destination, for the senders.
    if context.partition or key ~= disabled.key then redis.call('HDEL', key, destination) end
  end
  for name, key_of in pairs(SETS) do
    packed.sets[name] = redis.call('ZRANGE', key_of(destination), 0, -1)
    redis.call('DEL', key_of(destination))
  end
  packed.streak_start = redis.call('ZSCORE', disabled.streak_starts_key, destination) or nil
  redis.call('ZREM', disabled.streak_starts_key, destination)
  return packed
end

function packing.unpack_destination(packed)
  local destination = packed.destination
  for name, value in pairs(packed.fields) do redis.call('HSET', HASHES[name], destination, value) end
  for name, members in pairs(packed.sets) do
    local items = {}
    for i, member in ipairs(members) do
      items[2 * i - 1] = 0
      items[2 * i] = member
    end
    lists.call_with('ZADD', SETS[name](destination), items)
  end
  if packed.streak_start then redis.call('ZADD', disabled.streak_starts_key, packed.streak_start, destination) end
end

-- A window is the time in which `exhausted_retries` is not raised again. Returns nil if it has ended.
function packing.pack_window(scope)
  local ms = redis.call('PTTL', state.exhausted_key(scope))
  redis.call('DEL', state.exhausted_key(scope))
  return ms > 0 and {scope = scope, ms = ms} or nil
end

function packing.unpack_window(packed)
  redis.call('SET', state.exhausted_key(packed.scope), 1, 'NX', 'PX', packed.ms)
end

function packing.pack_record(key, record)
  local packed = {key = key, record = record, ttl_ms = records.ttl_ms(key)}
  if record.id then queues.remove(key, record) end
  fifo.leave(key, record)
  bound.release({bytes = record.bytes})
  dead_letters.note_kept(key, false)
  records.delete(key)
  return packed
end

function packing.unpack_record(packed)
  records.save(packed.key, packed.record)
  if packed.ttl_ms >= 0 then records.expire(packed.key, math.max(1, packed.ttl_ms)) end
  dead_letters.note_kept(packed.key, packed.record.letters)
end

-- Takes the message's record along, unless another message is the one that carries the entry.
-- `replay` is the table for the new message's field of that name.
function packing.pack_message(id, key, replay, destination)
  local packed = {}
  local record = key ~= '' and records.load(key)
  local is_acked = record and (record.done or records.ttl_ms(key) >= 0)
  if record and (record.id == id or not record.id or is_acked) then
    packed = packing.pack_record(key, record)
    packed.is_own = record.id == id and not is_acked
  end
  if packed.is_own then
    replay.key = key
    -- The two alerts of a widespread failure may now go apart, so a pager must skip an outdated one.
    local verdict = record.verdict or {}
    if verdict.widespread_began or verdict.widespread_ended then record.replayed = destination end
  end
  packed.replay = cjson.encode(replay)
  return packed
end

function packing.unpack_message(packed, body)
  local id = redis.call('XADD', context.stream, '*', 'body', body, 'replay', packed.replay)
  local record = packed.record
  if packed.is_own then
    record.id = id
    bound.readmit(record)
    if record.line then fifo.join(packed.key, record, record.line.destination, record.line.sinks) end
  end
  if record then packing.unpack_record(packed) end
end

return packing
