-- Begins a change of the number of partitions, or takes over or renews the one that has begun.
local clock = require('broker.clock')
local context = require('broker.context')
local layout = require('broker.layout.layout')
local leases = require('broker.nodes.leases')

local function find_living(silent_after_ms)
  for node, lease in pairs(leases.all()) do
    local is_living = lease.expires >= clock.now_ms and clock.now_ms - (lease.renewed or 0) < silent_after_ms
    if is_living and node ~= context.node then return node end
  end
end

return function(args)
  local stored = layout.load()
  local count = stored.count or 1
  local change = stored.change
  if not change then
    if count == args.wanted then return {count = count} end
    local living = find_living(args.silent_after_ms)
    if living then return {count = count, living_node = living} end
    change = {old = count, new = args.wanted}
  elseif change.node ~= context.node and change.expires >= clock.now_ms then
    return {count = count, change = change}
  end
  if change.token ~= args.token then change.claimed_ms = math.max(clock.now_ms, (change.claimed_ms or 0) + 1) end
  change.node = context.node
  change.token = args.token
  change.expires = clock.now_ms + args.lease_ms
  layout.save_change(change)
  return {count = count, change = change}
end
