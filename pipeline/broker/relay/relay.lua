-- Puts a copy of each of a source's messages on the stream.
local caller = require('broker.caller')
local context = require('broker.context')
local receipts = require('broker.relay.receipts')

return function(_, bodies)
  -- Copies that a failover has lost must be made again first, or these would overtake them.
  caller.check_writes()
  caller.count_write()
  local ids = {}
  for i = 1, #bodies do ids[i] = redis.call('XADD', context.stream, '*', 'body', bodies[i]) end
  receipts.await(ids, bodies)
  return {ids = ids}
end
