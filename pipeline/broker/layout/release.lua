-- Ends a change at one of the streams that there now are, so that nodes can join it.
local context = require('broker.context')
local departed = require('broker.nodes.departed')
local layout = require('broker.layout.layout')
local pending = require('broker.widespread.pending')
local rounds = require('broker.widespread.rounds')
local spans = require('broker.health.spans')

return function(args)
  local change = args.change
  layout.check_token(change.token)
  -- Entries may have come for a sink of a node that has yet to start again.
  departed.add('former nodes', args.sinks or {}, args.sinks_ttl_ms)
  if context.partition then
    spans.copy(args.spans or {})
  else
    if change.new == 1 then
      spans.reopen_if_untold()
      pending.delete()
      rounds.delete()
    end
    if change.new < change.old then layout.note_former(change.old) end
  end
  layout.save(change.new)
end
