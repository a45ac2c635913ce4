-- Announces that a tenant is erased, up to the newest message on the stream.
local caller = require('broker.caller')
local clock = require('broker.clock')
local context = require('broker.context')
local leases = require('broker.nodes.leases')
local lists = require('broker.lists')

return function(args)
  local key = context.prefix .. 'erasures'
  local at_ms = math.max(clock.now_ms, lists.highest_score(key) + 1)
  local newest = redis.call('XREVRANGE', context.stream, '+', '-', 'COUNT', 1)[1]
  local last_id = newest and newest[1] or '0-0'
  redis.call('ZADD', key, at_ms, args.tenant_hash .. ' ' .. last_id)
  -- A reply that is kept for a repeated call may name the tenant.
  for node in pairs(leases.all()) do caller.delete_replies(node) end
  return {erasure = {tenant_hash = args.tenant_hash, last_id = last_id, at_ms = at_ms}}
end
