-- A clean stop. If the node still owns entries, its lease ends now so that another takes them.
--include nodes/fence.lua
--include stream/messages.lua
--include stream/queues.lua
--include nodes/departure.lua

local text = call('HGET', nodes_key, node)
if not text then return end
put_back(node, {})
local own = read_groups()
if own and #call('XPENDING', stream, group, '-', '+', 1, node) > 0 then
  local info = cjson.decode(text)
  info.expires = 0
  call('HSET', nodes_key, node, cjson.encode(info))
  return
end
if own then call('XGROUP', 'DELCONSUMER', stream, group, node) end
strike_off(node, args.spare_ms)
