-- Dead-letters bodies that are not on the stream: bad lines of the intake, and buffered events.
local bound = require('broker.relay.bound')
local dead_letters = require('broker.stream.dead_letters')

return function(args, bodies)
  if args.can_wait and not bound.has_room() then return {added = false} end
  for i, letter in ipairs(args.dead_letters) do
    dead_letters.write({
      body = bodies[i],
      reason = letter.reason,
      replay = {sink = letter.sink, event = letter.event, subject = letter.subject},
      sinks = letter.sink and {letter.sink},
    })
  end
  return {added = true}
end
