-- Notes the latest erasure that this node has applied. This is a script so that it also runs on a
-- full Redis.
local context = require('broker.context')

return function(args)
  redis.call('HSET', context.prefix .. 'heeded', context.node, args.at_ms)
end
