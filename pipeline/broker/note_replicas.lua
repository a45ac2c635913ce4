-- Stores how many replicas there are. This is a script so that it also runs on a full Redis.
local context = require('broker.context')

return function(args)
  redis.call('HSET', context.prefix .. 'waiting', 'replicas', args.count)
end
