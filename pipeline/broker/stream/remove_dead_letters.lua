-- Replays or purges dead letters. For a replay, `bodies` has what to put on the stream for each.
local bound = require('broker.relay.bound')
local context = require('broker.context')
local dead_letters = require('broker.stream.dead_letters')
local lists = require('broker.lists')
local transfers = require('broker.transfer.queues')

local function remove(id, fields, partition, body, args)
  local release = fields.key ~= '' and {key = fields.key, is_replay = args.replay, dedup_ms = args.dedup_ms}
  if partition == transfers.MAIN then
    if args.replay then redis.call('XADD', context.stream, '*', 'body', body, 'replay', fields.replay) end
    if release then dead_letters.release_record(release) end
  else
    if release then transfers.add(partition, 'release', release) end
    if args.replay then transfers.add(partition, 'message', fields.replay, body) end
  end
  redis.call('XDEL', context.dead_stream, id)
  bound.remove_dead_letter(fields.body)
end

return function(args, bodies)
  local count = 0
  for i, id in ipairs(args.ids) do
    local dead_letter = redis.call('XRANGE', context.dead_stream, id, id)[1]
    if dead_letter then
      remove(id, lists.as_map(dead_letter[2]), args.partitions[i], bodies[i], args)
      count = count + 1
    end
  end
  return {removed = count}
end
