-- Records that a tenant is erased, up to the newest message on the stream.
--include clock.lua
--include nodes/fence.lua

local key = prefix .. 'erasures'
local at = math.max(now, (call('ZRANGE', key, -1, -1, 'WITHSCORES')[2] or 0) + 1)
local newest = call('XREVRANGE', stream, '+', '-', 'COUNT', 1)[1]
local last_id = newest and newest[1] or '0-0'
call('ZADD', key, at, args.tenant .. ' ' .. last_id)
-- A reply that is kept for a repeat may name the tenant.
for name in pairs(as_map(call('HGETALL', nodes_key))) do call('DEL', replies_key(name)) end
return {erasure = {args.tenant, last_id, at}}
