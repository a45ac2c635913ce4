-- Deletes keys of a partition that is no more, and its stream unless that is still of use.
local context = require('broker.context')
local layout = require('broker.layout.layout')
local messages = require('broker.stream.messages')

return function(args)
  layout.check_token(args.token)
  for _, key in ipairs(args.keys) do
    -- Without this list, the messages that stay for another group would be taken for new ones.
    if key ~= messages.kept_key then redis.call('DEL', key) end
  end
  local _, other_groups = messages.groups()
  if #other_groups == 0 and redis.call('XLEN', context.stream) == 0 then redis.call('DEL', context.stream) end
end
