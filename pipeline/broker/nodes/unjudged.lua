-- What each node has read and not yet judged. It is kept only while there are several nodes.
--include stream/messages.lua

local peers_key, waits_key = prefix .. 'peers', prefix .. 'waits'
-- A peer without a lease. It has what dead nodes left unjudged, so that those keep their turns.
local ABANDONED = 'abandoned'
local function unjudged_key(name) return prefix .. 'unjudged:' .. name end

-- The score is the id's time. With its length in front, ids of one time sort by their number.
local function unjudged_member(id) return string.char(32 + #id) .. id end

local function add_unjudged(name, ids)
  local list = {}
  for i = 1, #ids do list[2 * i - 1], list[2 * i] = string.match(ids[i], '^%d+'), unjudged_member(ids[i]) end
  in_slices(list, function(...) call('ZADD', unjudged_key(name), ...) end)
end

local function remove_unjudged(name, ids)
  if call('EXISTS', unjudged_key(name)) == 0 then return end
  local members = {}
  for i = 1, #ids do members[i] = unjudged_member(ids[i]) end
  in_slices(members, function(...) call('ZREM', unjudged_key(name), ...) end)
end

-- An entry can also end without being judged, as a bad one does. Whoever looks next drops it.
local function first_unjudged(name)
  while true do
    local member = call('ZRANGE', unjudged_key(name), 0, 0)[1]
    if not member then return nil end
    local id = string.sub(member, 2)
    if (consumer_of(id) or PARKED) ~= PARKED then return id end
    call('ZREM', unjudged_key(name), member)
  end
end

local function abandon_unjudged(name)
  local ids = {}
  for i, member in ipairs(call('ZRANGE', unjudged_key(name), 0, -1)) do ids[i] = string.sub(member, 2) end
  if #ids == 0 then return end
  add_unjudged(ABANDONED, ids)
  call('SADD', peers_key, ABANDONED)
end

-- Makes the peers match the leases. Returns the nodes that have just become peers.
local function update_peers(leases)
  local wanted, count, added = {}, 0, {}
  for name, text in pairs(leases) do
    if cjson.decode(text).keeps_order then wanted[name], count = true, count + 1 end
  end
  if first_unjudged(ABANDONED) then wanted[ABANDONED], count = true, count + 1 end
  for _, name in ipairs(call('SMEMBERS', peers_key)) do
    if count < 2 or not wanted[name] then
      call('SREM', peers_key, name)
      call('DEL', unjudged_key(name))
      call('HDEL', waits_key, name)
    end
  end
  for name in pairs(count > 1 and wanted or {}) do
    if call('SADD', peers_key, name) == 1 then
      local ids = {}
      for i, row in ipairs(redis.pcall('XPENDING', stream, group, '-', '+', 2 ^ 30, name)) do
        ids[i] = row[1]
      end
      add_unjudged(name, ids)
      added[name] = ids[1] and ids
    end
  end
  return added
end
