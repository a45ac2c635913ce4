-- Keeps the latest alerts, enablings and disablings in one stream, and which sinks accepted each alert.
-- There is one history, which is the main stream's.
local context = require('broker.context')
local lists = require('broker.lists')
local transfers = require('broker.transfer.queues')

local history = {key = context.prefix .. 'alerts'}

-- This hash has the event id of each alert in the stream, with a JSON list of the sinks.
local told_key = context.prefix .. 'told'

local MAX_LENGTH = 100000

local function add(...)
  if redis.call('XLEN', history.key) >= MAX_LENGTH then
    local oldest = redis.call('XRANGE', history.key, '-', '+', 'COUNT', 1)[1]
    redis.call('HDEL', told_key, lists.as_map(oldest[2]).event)
  end
  redis.call('XADD', history.key, 'MAXLEN', MAX_LENGTH, '*', ...)
end

-- `subject` has the ids of the tenant, the destination and the attempt.
function history.add_alert(event_id, subject)
  if transfers.leave_to_main('alert', {event = event_id, subject = subject}) then return end
  add('event', event_id, 'subject', subject)
  redis.call('HSET', told_key, event_id, '[]')
end

-- `what` is 'enabled', 'disabled', 'silenced' or 'unsilenced'.
function history.add_change(destination, what, by)
  add('event', '', 'subject', destination .. '\t', 'what', what, 'by', by)
end

-- Returns nil for an alert that has left the history, or that an earlier release raised.
function history.sinks_told(event_id)
  local text = redis.call('HGET', told_key, event_id)
  return text and cjson.decode(text) or nil
end

function history.note_told(event_id, sink)
  if transfers.leave_to_main('told', {event = event_id, sink = sink}) then return end
  local sinks = history.sinks_told(event_id)
  if not sinks then return end
  for _, other in ipairs(sinks) do
    if other == sink then return end
  end
  table.insert(sinks, sink)
  redis.call('HSET', told_key, event_id, cjson.encode(sinks))
end

function history.delete(position, event_id)
  redis.call('XDEL', history.key, position)
  redis.call('HDEL', told_key, event_id)
end

return history
