-- Messages on the stream, and the groups that read it.

-- The consumer that owns entries while they wait for a sink. No restart reads them again.
local PARKED = 'parked'
local kept_key = prefix .. 'kept'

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

-- Returns nil unless the message is pending.
local function consumer_of(id)
  local row = redis.pcall('XPENDING', stream, group, id, id, 1)[1]
  return row and row[2]
end

-- With the group lost this does nothing: the new group reads the entries again.
local function hand_to(consumer, ids)
  in_slices(ids, function(...)
    local command = {'XCLAIM', stream, group, consumer, 0, ...}
    command[#command + 1] = 'JUSTID'
    redis.pcall(unpack(command))
  end)
end

-- The entries that logmq has yet to finish. XINFO's `lag` is unreliable after XDEL, but an acked
-- entry is either gone or listed as kept.
local function unfinished()
  return math.max(0, call('XLEN', stream) - call('ZCARD', kept_key))
end
