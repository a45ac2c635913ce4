-- Records that a tenant is erased, up to the newest message on the stream.
--include clock.lua

local key = prefix .. 'erasures'
local at = math.max(now, (call('ZRANGE', key, -1, -1, 'WITHSCORES')[2] or 0) + 1)
local newest = call('XREVRANGE', stream, '+', '-', 'COUNT', 1)[1]
local last_id = newest and newest[1] or '0-0'
call('ZADD', key, at, args.tenant .. ' ' .. last_id)
return {erasure = {args.tenant, last_id, at}}
