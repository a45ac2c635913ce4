-- Keeps each node's lease, which is its claim on the entries that it has read.
-- `NodeInfo` in lease.py names the fields.
local caller = require('broker.caller')
local context = require('broker.context')
local lists = require('broker.lists')

local leases = {}

local key = context.prefix .. 'nodes'

-- Every script that changes a node's entries calls this first. A node that has been taken over must
-- change nothing, since its entries are another's now. Nor may a node whose writes Redis has lost:
-- it would judge out of order, and ack entries whose verdicts are gone.
function leases.check()
  if redis.call('HEXISTS', key, context.node) == 0 then error({err = 'FENCED lease lost'}) end
  caller.check_writes()
end

function leases.get(node)
  local text = redis.call('HGET', key, node)
  return text and cjson.decode(text) or nil
end

function leases.all()
  local by_node = lists.as_map(redis.call('HGETALL', key))
  for node, text in pairs(by_node) do by_node[node] = cjson.decode(text) end
  return by_node
end

function leases.save(node, lease) redis.call('HSET', key, node, cjson.encode(lease)) end

function leases.delete(node) redis.call('HDEL', key, node) end

return leases
