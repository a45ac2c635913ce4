-- Reads and changes the messages on the stream, and asks about the groups that consume it.
local context = require('broker.context')
local lists = require('broker.lists')

local stream = context.stream
local group = context.group

local messages = {
  -- This consumer owns the entries that wait for a sink's retry, so a restart does not read them.
  PARKED = 'parked',
  -- This sorted set lists the acked messages that stay on the stream for another group.
  kept_key = context.prefix .. 'kept',
}

-- Returns logmq's group (nil if it does not exist), and a list of the other groups.
function messages.groups()
  local own = nil
  local others = {}
  if redis.call('EXISTS', stream) == 1 then
    for _, row in ipairs(redis.call('XINFO', 'GROUPS', stream)) do
      local info = lists.as_map(row)
      if info.name == group then own = info else others[#others + 1] = info end
    end
  end
  return own, others
end

function messages.is_after(id, other_id)
  local ms, sequence = string.match(id, '(%d+)-(%d+)')
  local other_ms, other_sequence = string.match(other_id, '(%d+)-(%d+)')
  if ms ~= other_ms then return tonumber(ms) > tonumber(other_ms) end
  return tonumber(sequence) > tonumber(other_sequence)
end

-- Returns whether each of these groups has read and acked the message.
function messages.is_finished_by(groups, id)
  for _, other in ipairs(groups) do
    if messages.is_after(id, other['last-delivered-id']) then return false end
    if other.pending > 0 and #redis.call('XPENDING', stream, other.name, id, id, 1) > 0 then
      return false
    end
  end
  return true
end

-- Takes logmq's group as `groups` returns it. Returns nil if that has read everything.
function messages.oldest_unread_id(own)
  local oldest = redis.call('XRANGE', stream, own and '(' .. own['last-delivered-id'] or '-', '+', 'COUNT', 1)[1]
  return oldest and oldest[1]
end

-- Returns nil if the message is no longer on the stream.
function messages.fields(id)
  local message = redis.call('XRANGE', stream, id, id)[1]
  return message and lists.as_map(message[2])
end

-- Returns nil unless the message is pending.
function messages.consumer_of(id)
  local row = redis.pcall('XPENDING', stream, group, id, id, 1)[1]
  return row and row[2]
end

-- Returns the ids of a consumer's oldest pending messages. Without a group there are none.
function messages.pending_ids(consumer, count)
  local ids = {}
  for i, row in ipairs(redis.pcall('XPENDING', stream, group, '-', '+', count or 2 ^ 30, consumer)) do
    ids[i] = row[1]
  end
  return ids
end

-- If the group has been deleted this does nothing, and the new group reads the messages again.
function messages.claim(consumer, ids)
  lists.in_slices(ids, function(...)
    local command = {'XCLAIM', stream, group, consumer, 0, ...}
    command[#command + 1] = 'JUSTID'
    redis.pcall(unpack(command))
  end)
end

function messages.keep(id) redis.call('ZADD', messages.kept_key, string.match(id, '^%d+'), id) end

function messages.has_kept() return redis.call('EXISTS', messages.kept_key) == 1 end

function messages.is_kept(id) return redis.call('ZSCORE', messages.kept_key, id) ~= false end

-- Acks messages, and deletes those that no other group still needs.
function messages.ack(ids)
  lists.in_slices(ids, function(...) redis.call('XACK', stream, group, ...) end)
  local _, others = messages.groups()
  if #others == 0 then return lists.call_with('XDEL', stream, ids) end
  local finished = {}
  for _, id in ipairs(ids) do
    if messages.is_finished_by(others, id) then finished[#finished + 1] = id else messages.keep(id) end
  end
  lists.call_with('XDEL', stream, finished)
end

-- XINFO's `lag` is unreliable after XDEL. But every acked message is deleted or listed as kept, so
-- the rest are the unfinished ones.
function messages.count_unfinished()
  return math.max(0, redis.call('XLEN', stream) - redis.call('ZCARD', messages.kept_key))
end

return messages
