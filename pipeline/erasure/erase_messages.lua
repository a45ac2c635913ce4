-- Deletes an erased tenant's messages, their records, and their items in the sinks' queues.
local bound = require('broker.relay.bound')
local context = require('broker.context')
local messages = require('broker.stream.messages')
local queues = require('broker.parking.queues')
local receipts = require('broker.relay.receipts')
local records = require('broker.records')

return function(args)
  local _, others = messages.groups()
  local reply = {erased = 0, shared = 0}
  for i, id in ipairs(args.ids) do
    local key = args.keys[i]
    local record = key ~= '' and records.load(key)
    if record and record.id == id then
      queues.remove(key, record)
      bound.release(record)
      records.delete(key)
    end
    redis.call('XACK', context.stream, context.group, id)
    if messages.is_finished_by(others, id) then
      reply.erased = reply.erased + redis.call('XDEL', context.stream, id)
      redis.call('ZREM', messages.kept_key, id)
    else
      -- Another group still needs the message. Even an unread one counts as finished, or a change of
      -- partitions would give it a new id, which the erasure does not cover.
      reply.shared = reply.shared + 1
      messages.keep(id)
    end
  end
  receipts.give(args.ids, 'ack')
  return reply
end
