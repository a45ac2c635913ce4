-- Strikes a node off, after a clean stop or a takeover.
--include clock.lua
--include nodes/fence.lua
--include stream/queues.lua
--include nodes/unjudged.lua

-- A node may be back in a moment. Until then, what is owed to a sink that only it has must wait.
local function spare_sinks(name, lease, ms)
  local sinks = {}
  for _, sink in ipairs(call('SMEMBERS', queues_key)) do sinks[#sinks + 1] = lease.sinks[sink] and sink end
  if #sinks == 0 then return end
  for other, text in pairs(as_map(call('HGETALL', departed_key))) do
    if cjson.decode(text).expires < now then call('HDEL', departed_key, other) end
  end
  call('HSET', departed_key, name, cjson.encode({sinks = sinks, expires = now + ms}))
  call('PEXPIRE', departed_key, ms)
end

local function strike_off(name, spare_ms)
  local text = call('HGET', nodes_key, name)
  if text then spare_sinks(name, cjson.decode(text), spare_ms) end
  abandon_unjudged(name)
  call('HDEL', nodes_key, name)
  call('DEL', writes_key(name), replies_key(name))
  update_peers(as_map(call('HGETALL', nodes_key)))
end
