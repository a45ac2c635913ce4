-- Queues messages, records, destinations and windows for their new partitions, and deletes them here.
local context = require('broker.context')
local layout = require('broker.layout.layout')
local messages = require('broker.stream.messages')
local packing = require('broker.layout.packing')
local receipts = require('broker.relay.receipts')
local records = require('broker.records')
local transfers = require('broker.transfer.queues')

-- `_Message` in moving.py names the fields.
local function move_message(message, body)
  local id = message.id
  local fields = messages.fields(id)
  if not fields or messages.is_kept(id) then return end
  if body then
    local replay = message.replay
    -- The new partition makes an event's record afresh when it reads the message.
    local record = replay.sink and records.load('e' .. id)
    if record then packing.pack_record('e' .. id, record) end
    local packed = packing.pack_message(id, message.key, replay, message.destination)
    transfers.add(message.target, 'packed_message', packed, body)
  end
  return id
end

-- Another logmq service on the stream deletes a message only when this one's group has read past it.
local function read_past(page)
  local group, others = messages.groups()
  if #others == 0 then return end
  local unread = messages.oldest_unread_id(group)
  local last_id = page[#page].id
  -- If a failover has undone the move of an earlier page, the group must stay before that one.
  if not unread or messages.is_after(page[1].id, unread) or messages.is_after(unread, last_id) then return end
  if not group then return redis.call('XGROUP', 'CREATE', context.stream, context.group, last_id) end
  redis.call('XGROUP', 'SETID', context.stream, context.group, last_id)
end

return function(args, bodies)
  if args.token then layout.check_token(args.token) end
  if args.is_former then read_past(args.messages) end
  local moved_ids = {}
  for _, message in ipairs(args.messages or {}) do
    moved_ids[#moved_ids + 1] = move_message(message, bodies[message.body_number or 0])
  end
  receipts.give(moved_ids, 'ack')
  messages.ack(moved_ids)

  for key, target in pairs(args.records or {}) do
    local record = records.load(key)
    if record then transfers.add(target, 'packed_record', packing.pack_record(key, record)) end
  end
  for destination, target in pairs(args.destinations or {}) do
    transfers.add(target, 'packed_destination', packing.pack_destination(destination))
  end
  for scope, target in pairs(args.windows or {}) do
    local packed = packing.pack_window(scope)
    if packed then transfers.add(target, 'packed_window', packed) end
  end
end
