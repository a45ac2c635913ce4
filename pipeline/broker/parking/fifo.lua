-- Keeps a destination's alerts in order at each ordered sink.
--
-- For each such sink and destination, a FIFO lists the keys of the entries that raised alerts. Only
-- the first may be sent, and the others stay parked. Nothing has to remove an entry when it is
-- finished: its record says so, and whoever looks at the FIFO next drops it from the front.
--
-- The alerts of a widespread failure have a FIFO of their own, so that they wait only for each other.
--
-- A record's field `line` says which FIFOs the entry is in. It has the entry's `destination`, the
-- ordered `sinks`, and `is_widespread` if the entry is in that FIFO too.
local context = require('broker.context')
local lists = require('broker.lists')
local messages = require('broker.stream.messages')
local queues = require('broker.parking.queues')
local records = require('broker.records')

local fifo = {}

local TTL_MS = 30 * 86400 * 1000
-- These are masks of the kinds in pipeline/alerts/verdict.py. Bit 1 is the attempt's own event.
local WIDESPREAD_KINDS = 128 + 256
local ALERT_KINDS = 2 ^ 30 - 2
local DESTINATION_KINDS = ALERT_KINDS - WIDESPREAD_KINDS

local function fifo_key(sink, name) return context.prefix .. 'line:' .. sink .. '\t' .. name end

-- Returns the kinds of alert that each of an entry's FIFOs is for, by its name.
local function fifos_of(line)
  return {[line.destination] = DESTINATION_KINDS, widespread = line.is_widespread and WIDESPREAD_KINDS or nil}
end

-- Returns those of these kinds that the sink will still try to send.
local function kinds_to_send(progress, kinds) return progress.given_up and 0 or bit.band(progress.owed or 0, kinds) end

-- Adds an entry to the back of its FIFOs, and notes those in its record.
function fifo.join(key, record, destination, sinks)
  record.line = sinks and {destination = destination, sinks = sinks}
  if not sinks then return end
  record.line.is_widespread = (record.verdict.widespread_began or record.verdict.widespread_ended) and true
  for _, sink in ipairs(sinks) do
    for name in pairs(fifos_of(record.line)) do
      local list = fifo_key(sink, name)
      redis.call('ZADD', list, lists.highest_score(list) + 1, key)
      redis.call('PEXPIRE', list, TTL_MS)
    end
  end
end

function fifo.leave(key, record)
  for _, sink in ipairs(record.line and record.line.sinks or {}) do
    for name in pairs(fifos_of(record.line)) do redis.call('ZREM', fifo_key(sink, name), key) end
  end
end

local function is_unfinished(sink, key, record, kinds)
  if not (record and record.line and record.id) or record.done then return false end
  if records.ttl_ms(key) >= 0 or not messages.fields(record.id) then return false end
  local progress = records.progress(record, sink)
  if progress then return kinds_to_send(progress, kinds) > 0 end
  -- An entry that was parked without any progress at this sink has nothing for it.
  return not record.parked
end

-- Drops the finished entries from the front. Returns the key of the first that is left, and whether
-- that entry has just been made ready to send.
local function advance(sink, name, kinds)
  local list = fifo_key(sink, name)
  local has_dropped = false
  while true do
    local key = redis.call('ZRANGE', list, 0, 0)[1]
    if not key then return nil, false end
    local record = records.load(key)
    if is_unfinished(sink, key, record, kinds) then
      return key, has_dropped and records.progress(record, sink) and queues.end_backoff(sink, key, record)
    end
    redis.call('ZREM', list, key)
    has_dropped = true
  end
end

-- Takes the `line` of each record that has changed. Returns the set of sinks that can now send more.
function fifo.advance_all(lines)
  local unblocked_sinks = {}
  for _, line in ipairs(lines) do
    for _, sink in ipairs(line.sinks) do
      for name, kinds in pairs(fifos_of(line)) do
        local _, is_unblocked = advance(sink, name, kinds)
        if is_unblocked then unblocked_sinks[sink] = true end
      end
    end
  end
  return unblocked_sinks
end

-- Returns the kinds of the entry's alerts that must wait for an earlier alert at the sink, as a mask.
function fifo.blocked_kinds(sink, key, record)
  local blocked = 0
  for name, kinds in pairs(fifos_of(record.line)) do
    local is_behind = advance(sink, name, kinds) ~= key and redis.call('ZSCORE', fifo_key(sink, name), key)
    if is_behind then blocked = blocked + kinds end
  end
  return blocked
end

-- Returns whether the sink has alerts of the entry to send, and all of them are among `blocked`.
function fifo.must_wait(progress, blocked)
  local kinds = kinds_to_send(progress, ALERT_KINDS)
  return kinds > 0 and bit.band(kinds, blocked) == kinds
end

-- Returns the keys of up to `count` entries behind the first of the entry's destination.
function fifo.followers(sink, record, count)
  return redis.call('ZRANGE', fifo_key(sink, record.line.destination), 1, count)
end

function fifo.delete(sink, destination) redis.call('DEL', fifo_key(sink, destination)) end

return fifo
