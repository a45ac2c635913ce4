-- Takes or renews this node's lease.
--include clock.lua
--include nodes/fence.lua
--include stream/queues.lua
--include nodes/unjudged.lua
--include nodes/dead.lua

if args.join then
  call('SET', prefix .. 'format', args.format, 'NX')
  call('HDEL', departed_key, node)
else
  check_lease()
end
args.info.renewed, args.info.expires = now, now + args.ttl_ms
call('HSET', nodes_key, node, cjson.encode(args.info))
call('PEXPIRE', writes_key(node), CALLER_TTL)

local leases, consumers = as_map(call('HGETALL', nodes_key)), read_consumers()
local new_peers = update_peers(leases)
first_unjudged(node) -- in case no other node looks

return {
  now_ms = now,
  pending = consumers[node] and consumers[node].pending or 0,
  taken = call('SCARD', taken_key(node)),
  erased_at = tonumber(call('ZRANGE', prefix .. 'erasures', -1, -1, 'WITHSCORES')[2] or 0),
  any_dead = #find_dead(leases, consumers, args.ttl_ms) > 0,
  any_switches = call('EXISTS', prefix .. 'switches') == 1,
  new_peers = new_peers,
}
