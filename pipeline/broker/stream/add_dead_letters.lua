-- Dead-letters bodies that are not on the stream: bad lines of the intake, and buffered events.
local bound = require('broker.relay.bound')
local dead_letters = require('broker.stream.dead_letters')

return function(args, bodies)
  if args.can_wait and not bound.has_room() then return {added = false} end
  for i, dead_letter in ipairs(args.dead_letters) do
    dead_letters.write({
      reason = dead_letter.reason,
      replay = {sink = dead_letter.sink, event = dead_letter.event, subject = dead_letter.subject},
      sinks = dead_letter.sink and {dead_letter.sink},
    }, bodies[i])
  end
  return {added = true}
end
