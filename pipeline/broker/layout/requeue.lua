-- Puts one page of senders' messages at the back of the main stream, behind those from the partitions,
-- which are older. Each gets the field `replay`, as those have, so it goes to the back only once.
local context = require('broker.context')
local layout = require('broker.layout.layout')
local lists = require('broker.lists')
local messages = require('broker.stream.messages')
local receipts = require('broker.relay.receipts')

local PAGE = 200

return function(args)
  layout.check_token(args.token)
  local page = redis.call('XRANGE', context.stream, '(' .. args.after, '+', 'COUNT', PAGE)
  local ids = {}
  for _, message in ipairs(page) do
    local id = message[1]
    local fields = lists.as_map(message[2])
    if fields.body and not (fields.replay or messages.is_kept(id)) then
      local replay = {group = context.group, at = tonumber(string.match(id, '^%d+'))}
      redis.call('XADD', context.stream, '*', 'body', fields.body, 'replay', cjson.encode(replay))
      ids[#ids + 1] = id
    end
  end
  receipts.give(ids, 'ack')
  messages.ack(ids)
  return {last_id = #page == PAGE and page[PAGE][1] or nil}
end
