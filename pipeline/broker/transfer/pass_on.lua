-- Acks messages that belong to other partitions, and queues a copy of each for its own.
local caller = require('broker.caller')
local context = require('broker.context')
local leases = require('broker.nodes.leases')
local messages = require('broker.stream.messages')
local receipts = require('broker.relay.receipts')
local transfers = require('broker.transfer.queues')
local unjudged = require('broker.nodes.unjudged')

return function(args, bodies)
  leases.check()
  caller.count_write()
  local replay = '{"group":' .. cjson.encode(context.group) .. ',"is_checked":true,"at":'
  local moved_ids = {}
  for i, id in ipairs(args.ids) do
    if messages.consumer_of(id) then
      transfers.add(args.targets[i], 'message', replay .. args.taken_ms[i] .. '}', bodies[i])
      moved_ids[#moved_ids + 1] = id
    end
  end
  receipts.give(moved_ids, 'ack')
  messages.ack(moved_ids)
  unjudged.remove(context.node, args.ids)
end
