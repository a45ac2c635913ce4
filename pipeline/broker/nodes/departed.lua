-- Remembers the sinks of nodes that have just gone. Such a node may be back in a moment, so until
-- then the other nodes must not dead-letter the entries that wait for a sink which only it has.
local clock = require('broker.clock')
local context = require('broker.context')
local lists = require('broker.lists')

local departed = {}

local key = context.prefix .. 'departed'

local function read_all()
  local by_node = lists.as_map(redis.call('HGETALL', key))
  for node, text in pairs(by_node) do by_node[node] = cjson.decode(text) end
  return by_node
end

function departed.add(node, sinks, ttl_ms)
  if #sinks == 0 then return end
  for other, item in pairs(read_all()) do
    if item.expires < clock.now_ms then redis.call('HDEL', key, other) end
  end
  redis.call('HSET', key, node, cjson.encode({sinks = sinks, expires = clock.now_ms + ttl_ms}))
  redis.call('PEXPIRE', key, ttl_ms)
end

function departed.remove(node) redis.call('HDEL', key, node) end

function departed.sinks()
  local sinks = {}
  for _, item in pairs(read_all()) do
    for _, sink in ipairs(item.expires >= clock.now_ms and item.sinks or {}) do sinks[#sinks + 1] = sink end
  end
  return sinks
end

return departed
