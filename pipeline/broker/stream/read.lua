-- Reads up to `count` messages and about `bytes`. They are new messages, or, with `after`, this
-- node's own pending ones.
local caller = require('broker.caller')
local context = require('broker.context')
local fifo = require('broker.parking.fifo')
local leases = require('broker.nodes.leases')
local lists = require('broker.lists')
local messages = require('broker.stream.messages')
local queues = require('broker.parking.queues')
local receipts = require('broker.relay.receipts')
local records = require('broker.records')
local unjudged = require('broker.nodes.unjudged')

local MIN_STEP = 4
local MAX_STEP = 100

-- A message that is one event needs no saving or judging, so it goes straight to its sink's queue.
-- It is a replay, unless it has the `verdict` of a widespread failure that partitions have found.
local function park_event(id, replay)
  local key = 'e' .. id
  local record = records.new(id)
  record.event = replay.event
  record.subject = type(replay.subject) == 'string' and replay.subject or nil
  if type(replay.verdict) == 'table' then
    record.verdict = replay.verdict
    record.sinks = {[replay.sink] = {owed = replay.kind}}
    fifo.join(key, record, '\t', replay.is_ordered and {replay.sink} or nil)
  else
    record.sinks = {[replay.sink] = {owed = 1}}
    record.replayed = record.subject and string.match(record.subject, '^[^\t]*\t[^\t]*')
  end
  queues.park(key, record, record.sinks, {})
  messages.claim(messages.PARKED, {id})
end

-- Parks an entry that was parked in its former partition. Returns false for any other.
local function park_again(id, key)
  local record = type(key) == 'string' and records.load(key)
  if not (record and record.id == id and record.parked) then return false end
  queues.park(key, record, record.sinks, {})
  messages.claim(messages.PARKED, {id})
  return true
end

-- Sorts out a message that is anything but one `body` of an allowed size. Returns the body if the
-- message is an entry after all, as a replayed one is.
local function examine(id, field_list, max_entry_bytes, reply)
  if not field_list then return table.insert(reply.trimmed_ids, id) end
  local fields = lists.as_map(field_list)
  local is_json, replay = pcall(cjson.decode, fields.replay or '')
  if not is_json or type(replay) ~= 'table' then replay = nil end
  if replay and replay.group ~= context.group then return table.insert(reply.foreign_ids, id) end
  if not fields.body then return table.insert(reply.bodiless_ids, id) end
  if replay and type(replay.sink) == 'string' and type(replay.event) == 'string' then
    return park_event(id, replay)
  end
  if replay and park_again(id, replay.key) then return end
  local is_too_large = #fields.body > max_entry_bytes and not (replay and replay.is_checked)
  if is_too_large then return table.insert(reply.large_ids, id) end
  reply.first_taken_ms[id] = replay and string.match(tostring(replay.at), '^%d+$')
  return fields.body
end

local function read_group(after, count)
  local page = redis.call('XREADGROUP', 'GROUP', context.group, context.node, 'COUNT', count,
    'STREAMS', context.stream, after or '>')
  return page and page[1][2] or {}
end

return function(args)
  leases.check()
  local reply = {first_taken_ms = {}, large_ids = {}, bodiless_ids = {}, trimmed_ids = {}, foreign_ids = {}}
  reply.made_group = messages.groups() == nil
  if reply.made_group then redis.call('XGROUP', 'CREATE', context.stream, context.group, 0, 'MKSTREAM') end

  local max_entry_bytes = args.max_entry_bytes
  local has_kept = messages.has_kept()
  local ids = {}
  local bodies = {}
  local entry_count = 0
  local message_count = 0
  local size = 0
  local last_id = args.after
  local has_more = true
  while has_more and message_count < args.count and size < args.bytes do
    -- COUNT cannot bound bytes. So each step takes as many as would fit if all had the largest size.
    local sure_to_fit = math.floor((args.window_bytes - size) / max_entry_bytes)
    local step = math.min(math.max(sure_to_fit, MIN_STEP), MAX_STEP, args.count - message_count)
    local page = read_group(args.after and last_id, step)
    for i = 1, #page do
      local id = page[i][1]
      local fields = page[i][2]
      local body = fields and fields[2]
      if has_kept and messages.is_kept(id) then
        -- This one was moved or erased unread, and is here only for another group.
        redis.call('XACK', context.stream, context.group, id)
        body = nil
      elseif not (fields and #fields == 2 and fields[1] == 'body' and #body <= max_entry_bytes) then
        body = examine(id, fields, max_entry_bytes, reply)
      end
      if body then
        entry_count = entry_count + 1
        size = size + #body
        ids[entry_count] = id
        bodies[entry_count] = body
      end
      last_id = id
    end
    message_count = message_count + #page
    has_more = #page == step
  end

  -- Even "nothing is pending" rests on acks from before this process, which a failover could lose.
  if message_count > 0 or args.after then caller.count_write() end
  receipts.give(reply.trimmed_ids, 'redo')
  reply.has_peers = unjudged.has_peers() and args.keeps_order
  -- A message that is read again is listed already, as this node's or as abandoned.
  if reply.has_peers and not args.after then unjudged.add(context.node, ids) end
  reply.ids = ids
  reply.last_id = last_id
  reply.has_more = has_more
  return reply, bodies
end
