-- Notes which sinks have accepted which alerts. It needs no lease, since a disk buffer also sends
-- before its node has joined, and after it has left.
local history = require('broker.health.history')

return function(args)
  for _, told in ipairs(args.told) do history.note_told(told.event_id, told.sink) end
end
