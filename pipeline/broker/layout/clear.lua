-- Deletes keys of a partition that is no more, and its stream unless that is still of use.
local context = require('broker.context')
local layout = require('broker.layout.layout')
local lists = require('broker.lists')
local messages = require('broker.stream.messages')

return function(args)
  layout.check_token(args.token)
  lists.in_slices(args.keys, function(...) redis.call('DEL', ...) end)
  local _, other_groups = messages.groups()
  if #other_groups == 0 and redis.call('XLEN', context.stream) == 0 then redis.call('DEL', context.stream) end
end
