-- Adds every body to the stream, or none if the stream already holds more than `max_backlog`.
local context = require('broker.context')
local messages = require('broker.stream.messages')

return function(args, bodies)
  local count = messages.count_unfinished()
  if args.max_backlog and count > args.max_backlog then return {added = false, unfinished = count} end
  for i = 1, #bodies do redis.call('XADD', context.stream, '*', 'body', bodies[i]) end
  return {added = true, unfinished = count + #bodies}
end
