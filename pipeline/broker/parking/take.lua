-- Takes entries that are due from one sink's queue, for this node to retry.
local caller = require('broker.caller')
local clock = require('broker.clock')
local context = require('broker.context')
local fifo = require('broker.parking.fifo')
local incident = require('broker.health.incident')
local leases = require('broker.nodes.leases')
local messages = require('broker.stream.messages')
local queues = require('broker.parking.queues')
local records = require('broker.records')

-- A blocked alert is made ready when the one before it finishes. This is in case that never happens,
-- as when someone deletes the earlier message.
local BLOCKED_RECHECK_MS = 60000

local function is_blocked(sink, key, record, progress)
  return record.line and fifo.has_alerts_to_send(progress) and fifo.is_blocked(sink, key, record)
end

return function(args)
  leases.check()
  local sink = args.sink
  local wanted = args.wanted
  queues.end_backoffs(sink, args.takes_all and '+inf' or clock.now_ms)
  local ready = wanted.is_probe and queues.peek_probe(sink) or queues.peek(sink, wanted.count, wanted.only_alerts)

  local reply = {retries = {}, trimmed = {}}
  local bodies = {}
  local handled = {}
  local taken = {}
  local size = 0
  for i, entry in ipairs(ready) do
    if size >= wanted.bytes then break end
    handled[i] = entry
    local record = records.load(entry.key)
    if record and record.id ~= entry.id then record = nil end
    local progress = records.progress(record, sink)
    if progress and not args.takes_all and is_blocked(sink, entry.key, record, progress) then
      queues.add(sink, entry.key, record, BLOCKED_RECHECK_MS)
    elseif progress and progress.owed then
      local tag = {message_id = entry.id, key = entry.key, sink = sink, serial = args.serial}
      local fields = messages.fields(entry.id)
      taken[#taken + 1] = tag
      if fields then
        incident.add_to_replay(record)
        table.insert(reply.retries, {tag = tag, record = record})
        bodies[#bodies + 1] = fields.body
        size = size + #fields.body
      else
        table.insert(reply.trimmed, tag)
      end
    elseif not (record and record.parked) then
      -- Redis has lost the record. If the message is still pending, this node reads it afresh.
      messages.claim(context.node, {entry.id})
    end
  end
  queues.remove_ready(sink, handled)
  queues.hold(taken)
  if #taken > 0 then caller.count_write() end
  reply.next_due_in_ms = queues.next_due_in_ms(sink)
  return reply, bodies
end
