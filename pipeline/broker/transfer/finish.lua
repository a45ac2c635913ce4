-- Deletes a page of rows that the target has applied, unless another process has done so.
local lists = require('broker.lists')
local transfers = require('broker.transfer.queues')

return function(args)
  local key = transfers.key(args.target)
  if redis.call('HGET', transfers.pages_key, args.target) == args.token .. ' ' .. args.ids[#args.ids] then
    redis.call('HDEL', transfers.pages_key, args.target)
    if redis.call('XLEN', key) == #args.ids then transfers.delete(args.target) end
    lists.call_with('XDEL', key, args.ids)
  end
  return {has_more = redis.call('EXISTS', key) == 1}
end
