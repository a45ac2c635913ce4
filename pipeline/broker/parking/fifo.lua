-- Keeps a destination's alerts in order at each ordered sink.
--
-- For each such sink and destination, a FIFO lists the keys of the entries that raised alerts. Only
-- the first may be sent, and the others stay parked. Nothing has to remove an entry when it is
-- finished: its record says so, and whoever looks at the FIFO next drops it from the front.
--
-- A record's field `line` has the entry's `destination`, and the ordered `sinks`.
local context = require('broker.context')
local lists = require('broker.lists')
local messages = require('broker.stream.messages')
local queues = require('broker.parking.queues')
local records = require('broker.records')

local fifo = {}

local TTL_MS = 30 * 86400 * 1000
local ATTEMPT_BIT = 1

local function fifo_key(sink, destination) return context.prefix .. 'line:' .. sink .. '\t' .. destination end

-- Returns whether the sink will still try to send any of the entry's alerts.
function fifo.has_alerts_to_send(progress)
  return (progress.owed or 0) > ATTEMPT_BIT and not progress.given_up
end

-- Adds an entry to the back of its destination's FIFOs, and notes those in its record.
function fifo.join(key, record, destination, sinks)
  record.line = sinks and {destination = destination, sinks = sinks}
  for _, sink in ipairs(sinks or {}) do
    local name = fifo_key(sink, destination)
    redis.call('ZADD', name, lists.highest_score(name) + 1, key)
    redis.call('PEXPIRE', name, TTL_MS)
  end
end

local function is_unfinished(sink, key, record)
  if not (record and record.line and record.id) or record.done then return false end
  if records.ttl_ms(key) >= 0 or not messages.fields(record.id) then return false end
  local progress = records.progress(record, sink)
  if progress then return fifo.has_alerts_to_send(progress) end
  -- An entry that was parked without any progress at this sink has nothing for it.
  return not record.parked
end

-- Drops the finished entries from the front. Returns the key of the first that is left, and whether
-- that entry has just been made ready to send.
local function advance(sink, destination)
  local name = fifo_key(sink, destination)
  local has_dropped = false
  while true do
    local key = redis.call('ZRANGE', name, 0, 0)[1]
    if not key then return nil, false end
    local record = records.load(key)
    if is_unfinished(sink, key, record) then
      return key, has_dropped and records.progress(record, sink) and queues.end_backoff(sink, key, record)
    end
    redis.call('ZREM', name, key)
    has_dropped = true
  end
end

-- Takes the `line` of each record that has changed. Returns the set of sinks that can now send more.
function fifo.advance_all(lines)
  local unblocked_sinks = {}
  for _, line in ipairs(lines) do
    for _, sink in ipairs(line.sinks) do
      local _, is_unblocked = advance(sink, line.destination)
      if is_unblocked then unblocked_sinks[sink] = true end
    end
  end
  return unblocked_sinks
end

-- Returns whether an earlier alert of the same destination has yet to reach the sink.
function fifo.is_blocked(sink, key, record)
  local destination = record.line.destination
  local first = advance(sink, destination)
  return first ~= key and redis.call('ZSCORE', fifo_key(sink, destination), key) ~= false
end

function fifo.delete(sink, destination) redis.call('DEL', fifo_key(sink, destination)) end

return fifo
