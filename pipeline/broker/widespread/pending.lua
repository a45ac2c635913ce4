-- Keeps the signs that partitions have reported, by attempt time, until they are merged.
local context = require('broker.context')
local lists = require('broker.lists')
local signs = require('broker.health.signs')

local pending = {}

local key = context.prefix .. 'reported_signs'

-- A member starts with the destination, so that signs with the same time are not sorted by result.
local function parse(member)
  local destination, partition, has_failed, ms = string.match(member, '^(.*)\t(%d+)\t(%d)\t(%d+)$')
  return {destination = destination, partition = tonumber(partition), has_failed = has_failed == '1', ms = tonumber(ms)}
end

-- Each sign is a list of its destination, its time in ms, and whether it is a failure.
function pending.add(partition, list)
  local items = {}
  for i, sign in ipairs(list) do
    items[2 * i - 1] = sign[2]
    items[2 * i] = sign[1] .. string.format('\t%d\t%d\t%d', partition, sign[3] and 1 or 0, sign[2])
  end
  lists.call_with('ZADD', key, items)
end

function pending.delete() redis.call('DEL', key) end

function pending.count() return redis.call('ZCARD', key) end

function pending.newest_ms() return lists.highest_score(key) end

-- Removes and returns the oldest signs up to a time.
function pending.take(until_ms, count)
  local taken = redis.call('ZRANGE', key, '-inf', until_ms, 'BYSCORE', 'LIMIT', 0, count)
  if #taken > 0 then redis.call('ZREMRANGEBYRANK', key, 0, #taken - 1) end
  for i, member in ipairs(taken) do taken[i] = parse(member) end
  return taken
end

function pending.erase(is_erased_by_source)
  for _, member in ipairs(redis.call('ZRANGE', key, 0, -1)) do
    if is_erased_by_source[signs.source_of(parse(member).destination)] then redis.call('ZREM', key, member) end
  end
end

return pending
