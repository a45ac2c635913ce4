-- Deletes one page of the acked messages that were kept for other groups, if those have finished.
local context = require('broker.context')
local lists = require('broker.lists')
local messages = require('broker.stream.messages')

local PAGE = 2000

return function(args)
  local ids = redis.call('ZRANGE', messages.kept_key, args.rank, args.rank + PAGE - 1)
  if #ids == 0 then return end
  local _, others = messages.groups()
  local finished = {}
  for _, id in ipairs(ids) do
    if messages.is_finished_by(others, id) then finished[#finished + 1] = id end
  end
  lists.call_with('XDEL', context.stream, finished)
  lists.call_with('ZREM', messages.kept_key, finished)

  if #ids < PAGE then return end
  for _, other in ipairs(others) do
    -- That group has not read this far, so it has finished nothing on a later page.
    if messages.is_after(ids[#ids], other['last-delivered-id']) then return end
  end
  return {next_rank = args.rank + #ids - #finished}
end
