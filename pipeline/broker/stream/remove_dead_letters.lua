-- Replays or purges dead letters. For a replay, `bodies` has what to put on the stream for each.
local bound = require('broker.relay.bound')
local context = require('broker.context')
local lists = require('broker.lists')
local records = require('broker.records')

-- A record that no dead letter and no message needs any more starts to expire.
local function release_record(key, args)
  local record = records.load(key)
  if not (record and record.letters) then return end
  record.letters = record.letters > 1 and record.letters - 1 or nil
  records.save(key, record)
  local is_on_stream = not record.done and (args.replay or record.id)
  if not (record.letters or is_on_stream) then records.expire(key, args.dedup_ms) end
end

return function(args, bodies)
  local count = 0
  for i, id in ipairs(args.ids) do
    local dead_letter = redis.call('XRANGE', context.dead_stream, id, id)[1]
    if dead_letter then
      local fields = lists.as_map(dead_letter[2])
      if args.replay then
        redis.call('XADD', context.stream, '*', 'body', bodies[i], 'replay', fields.replay)
      end
      redis.call('XDEL', context.dead_stream, id)
      bound.remove_dead_letter(fields.body)
      if fields.key ~= '' then release_record(fields.key, args) end
      count = count + 1
    end
  end
  return {removed = count}
end
