-- The head of every script: its arguments, the key layout, and helpers.

local stream, dead_stream = KEYS[1], KEYS[2]
local prefix, group, node = ARGV[1], ARGV[2], ARGV[3]
local args = cjson.decode(ARGV[4])
local call = redis.call

-- The consumer that owns entries while they wait for a sink. No restart reads them again.
local PARKED = 'parked'
local nodes_key, kept_key, queues_key = prefix .. 'nodes', prefix .. 'kept', prefix .. 'queues'
local health_key, disabled_key = prefix .. 'health', prefix .. 'disabled'
local record_prefix = prefix .. 'r:'

local function due_key(sink) return prefix .. 'due:' .. sink end
local function ready_key(sink) return prefix .. 'ready:' .. sink end
local function taken_key(owner) return prefix .. 'taken:' .. owner end
local function failures_key(destination) return prefix .. 'failures:' .. destination end

local clock = call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

-- Calls `apply` on slices of a list, since unpack fails near 8,000 values. The size is even, so
-- that pairs stay together.
local function in_slices(list, apply)
  for first = 1, #list, 2000 do
    apply(unpack(list, first, math.min(first + 1999, #list)))
  end
end

local function as_map(pairs_list)
  local map = {}
  for i = 1, #pairs_list, 2 do map[pairs_list[i]] = pairs_list[i + 1] end
  return map
end

-- A node that lost its lease must change nothing: its entries are another's now.
local function check_lease()
  if call('HEXISTS', nodes_key, node) == 0 then error({err = 'FENCED lease lost'}) end
end

-- Returns logmq's group, or nil, and a list of the other groups on the stream.
local function read_groups()
  local own, others = nil, {}
  if call('EXISTS', stream) == 1 then
    for _, row in ipairs(call('XINFO', 'GROUPS', stream)) do
      local info = as_map(row)
      if info.name == group then own = info else others[#others + 1] = info end
    end
  end
  return own, others
end

local function id_after(a, b)
  local a_ms, a_seq = string.match(a, '(%d+)-(%d+)')
  local b_ms, b_seq = string.match(b, '(%d+)-(%d+)')
  if a_ms ~= b_ms then return tonumber(a_ms) > tonumber(b_ms) end
  return tonumber(a_seq) > tonumber(b_seq)
end

local function finished_by(others, id)
  for _, other in ipairs(others) do
    if id_after(id, other['last-delivered-id']) then return false end
    if other.pending > 0 and #call('XPENDING', stream, other.name, id, id, 1) > 0 then
      return false
    end
  end
  return true
end

local function message_fields(id)
  local message = call('XRANGE', stream, id, id)[1]
  return message and as_map(message[2])
end

-- With the group lost this does nothing: the new group reads the entries again.
local function hand_to(consumer, ids)
  in_slices(ids, function(...)
    local command = {'XCLAIM', stream, group, consumer, 0, ...}
    command[#command + 1] = 'JUSTID'
    redis.pcall(unpack(command))
  end)
end

-- Most records are a bare message id: no alert, no history. The rest are JSON.
local function is_plain(text) return string.byte(text) ~= 123 end

local function plain_record(id) return {id = id, at = tonumber(string.match(id, '^%d+'))} end

local function decode_record(text)
  if not text then return nil end
  return is_plain(text) and plain_record(text) or cjson.decode(text)
end

local function load_record(key) return decode_record(call('GET', record_prefix .. key)) end

local function save_record(key, record) call('SET', record_prefix .. key, cjson.encode(record)) end

-- Puts an entry in a sink's queue: at once, by tries, or after `delay` ms.
local function enqueue(sink, id, key, tries, delay)
  if delay then
    call('ZADD', due_key(sink), now + delay, tries .. ' ' .. id .. ' ' .. key)
  else
    call('ZADD', ready_key(sink), tries, id .. ' ' .. key)
  end
end

-- Puts the retries that `owner` took back in their queues, but for those in `keep`.
local function put_back(owner, keep)
  for _, ticket in ipairs(call('SMEMBERS', taken_key(owner))) do
    if not keep[ticket] then
      local id, key, sink = string.match(ticket, '^(%S+) (%S+) %S+ (.*)$')
      local record = load_record(key)
      local progress = record and record.sinks and record.sinks[sink]
      enqueue(sink, id, key, progress and progress.tries or 0)
      call('SADD', queues_key, sink)
      call('SREM', taken_key(owner), ticket)
    end
  end
end
