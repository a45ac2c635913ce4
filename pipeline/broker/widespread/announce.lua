-- Raises an alert of a widespread failure, unless another batcher has. Each sink's event goes on the
-- main stream as a message of its own, so that the alerts are sent in order whoever raises them.
local context = require('broker.context')
local due = require('broker.widespread.due')
local history = require('broker.health.history')
local spans = require('broker.health.spans')

return function(args, bodies)
  local stored = spans.load()
  local alert, span = due.find(stored)
  local is_due = alert and alert.name == args.alert.name and span.since == args.alert.facts.since
  if not is_due then return {is_raised = false} end

  for i, sink in ipairs(args.sinks or {}) do
    local replay = {
      group = context.group,
      sink = sink.name,
      is_ordered = sink.is_ordered,
      event = args.event_id,
      kind = args.kind,
      subject = args.subject,
      verdict = {[alert.name] = args.alert.facts},
    }
    redis.call('XADD', context.stream, '*', 'body', bodies[i], 'replay', cjson.encode(replay))
  end
  history.add_alert(args.event_id, '\t\t')
  if span.is_announced then span.ending = nil end
  span.is_announced = true
  spans.save(stored)
  return {is_raised = true}
end
