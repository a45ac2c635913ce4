-- Reads up to `count` entries and about `bytes`: new ones, or with `after` this node's own pending.
--include nodes/fence.lua
--include stream/messages.lua
--include ledger/records.lua
--include stream/queues.lua
--include stream/receipts.lua
--include nodes/unjudged.lua

check_lease()
local reply = {first_taken = {}, large = {}, bodiless = {}, trimmed = {}, foreign = {}}
reply.group_made = read_groups() == nil
if reply.group_made then call('XGROUP', 'CREATE', stream, group, 0, 'MKSTREAM') end

-- A replayed event needs no saving or judging: it goes straight to its sink's queue.
local function park_event(id, replay)
  local key, record = 'e' .. id, plain_record(id)
  record.event, record.parked, record.sinks = replay.event, true, {[replay.sink] = {owed = 1}}
  record.subject = type(replay.subject) == 'string' and replay.subject or nil
  record.replayed = record.subject and string.match(record.subject, '^[^\t]*\t[^\t]*')
  save_record(key, record)
  enqueue(replay.sink, key, record, 0)
  call('SADD', queues_key, replay.sink)
  hand_to(PARKED, {id})
end

-- For an unusual message. Returns its body if it is an entry after all.
local function examine(id, list)
  if not list then return table.insert(reply.trimmed, id) end
  local fields = as_map(list)
  local parsed, replay = pcall(cjson.decode, fields.replay or '')
  if not parsed or type(replay) ~= 'table' then replay = nil end
  if replay and replay.group ~= group then return table.insert(reply.foreign, id) end
  if not fields.body then return table.insert(reply.bodiless, id) end
  if replay and type(replay.sink) == 'string' and type(replay.event) == 'string' then
    return park_event(id, replay)
  end
  if #fields.body > args.max_entry_bytes then return table.insert(reply.large, id) end
  reply.first_taken[id] = replay and string.match(tostring(replay.at), '^%d+$')
  return fields.body
end

local ids, bodies = {}, {}
local count, kept, size, last, more = 0, 0, 0, args.after, true
while more and count < args.count and size < args.bytes do
  -- COUNT cannot bound bytes, so take no more at a time than the window surely has room for.
  local sure = math.floor((args.room - size) / args.max_entry_bytes)
  local step = math.min(math.max(sure, 4), 100, args.count - count)
  local from = args.after and last or '>'
  local page = call('XREADGROUP', 'GROUP', group, node, 'COUNT', step, 'STREAMS', stream, from)
  local messages = page and page[1][2] or {}
  for i = 1, #messages do
    local id, list = messages[i][1], messages[i][2]
    local body = list and list[2]
    if not (list and #list == 2 and list[1] == 'body' and #body <= args.max_entry_bytes) then
      body = examine(id, list)
    end
    if body then
      kept, size = kept + 1, size + #body
      ids[kept], bodies[kept] = id, body
    end
    last = id
  end
  count, more = count + #messages, #messages == step
end
if count > 0 then count_write() end
give_receipts(reply.trimmed, 'redo')
reply.has_peers = call('EXISTS', peers_key) == 1 and args.keeps_order
-- What is read again is listed already, as this node's or as abandoned.
if reply.has_peers and not args.after then add_unjudged(node, ids) end
reply.ids, reply.last, reply.more = ids, last, more
return reply, bodies
