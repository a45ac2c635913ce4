-- Lists the messages that each node has read and not yet judged, so that its peers can wait for them.
-- A node that runs alone has no peers, and keeps no list.
local context = require('broker.context')
local lists = require('broker.lists')
local messages = require('broker.stream.messages')

local unjudged = {
  -- By peer, this hash has how long the others have waited for it. See check_order.lua.
  waits_key = context.prefix .. 'waits',
}

local peers_key = context.prefix .. 'peers'
local function list_key(node) return context.prefix .. 'unjudged:' .. node end

-- This peer has no lease. It lists what dead nodes left unjudged, which must still be judged in order.
local ABANDONED = 'abandoned'

-- A member's score is its id's time. The id's length goes in front, so that 5-9 sorts before 5-10.
local function member_of(id) return string.char(32 + #id) .. id end

function unjudged.has_peers() return redis.call('EXISTS', peers_key) == 1 end

function unjudged.peers() return redis.call('SMEMBERS', peers_key) end

function unjudged.add(node, ids)
  local items = {}
  for i = 1, #ids do
    items[2 * i - 1] = string.match(ids[i], '^%d+')
    items[2 * i] = member_of(ids[i])
  end
  lists.call_with('ZADD', list_key(node), items)
end

function unjudged.remove(node, ids)
  if redis.call('EXISTS', list_key(node)) == 0 then return end
  local members = {}
  for i = 1, #ids do members[i] = member_of(ids[i]) end
  lists.call_with('ZREM', list_key(node), members)
end

-- Returns the ids of the oldest `count`, or of all.
function unjudged.oldest(node, count)
  local ids = redis.call('ZRANGE', list_key(node), 0, (count or 0) - 1)
  for i, member in ipairs(ids) do ids[i] = string.sub(member, 2) end
  return ids
end

-- Returns the oldest id that still needs judging. A message can also be settled without being
-- judged, as a malformed one is, and those are dropped here.
function unjudged.first(node)
  while true do
    local id = unjudged.oldest(node, 1)[1]
    if not id then return nil end
    local consumer = messages.consumer_of(id)
    if consumer and consumer ~= messages.PARKED then return id end
    redis.call('ZREM', list_key(node), member_of(id))
  end
end

function unjudged.abandon(node)
  local ids = unjudged.oldest(node)
  if #ids == 0 then return end
  unjudged.add(ABANDONED, ids)
  redis.call('SADD', peers_key, ABANDONED)
end

local function wanted_peers(leases_by_node)
  local is_wanted = {}
  local count = 0
  for node, lease in pairs(leases_by_node) do
    if lease.keeps_order then
      is_wanted[node] = true
      count = count + 1
    end
  end
  if unjudged.first(ABANDONED) then
    is_wanted[ABANDONED] = true
    count = count + 1
  end
  return count > 1 and is_wanted or {}
end

-- Makes the set of peers match the leases. A new peer's list starts with all its pending messages,
-- and this returns those ids by node.
function unjudged.update_peers(leases_by_node)
  local is_wanted = wanted_peers(leases_by_node)
  for _, node in ipairs(unjudged.peers()) do
    if not is_wanted[node] then
      redis.call('SREM', peers_key, node)
      redis.call('DEL', list_key(node))
      redis.call('HDEL', unjudged.waits_key, node)
    end
  end
  local ids_by_node = {}
  for node in pairs(is_wanted) do
    if redis.call('SADD', peers_key, node) == 1 then
      local ids = messages.pending_ids(node)
      unjudged.add(node, ids)
      if #ids > 0 then ids_by_node[node] = ids end
    end
  end
  return ids_by_node
end

return unjudged
