-- Takes or renews this node's lease, and with `take_over` claims what dead nodes held.
--include clock.lua
--include nodes/fence.lua
--include stream/messages.lua
--include stream/queues.lua
--include nodes/unjudged.lua

if args.join then call('SET', prefix .. 'format', args.format, 'NX') else check_lease() end
args.info.renewed, args.info.expires = now, now + args.ttl_ms
call('HSET', nodes_key, node, cjson.encode(args.info))

local consumers = {}
if read_groups() then
  for _, row in ipairs(call('XINFO', 'CONSUMERS', stream, group)) do
    local consumer = as_map(row)
    consumers[consumer.name] = consumer
  end
end

local trimmed = {}
local function take_over(name)
  call('HDEL', nodes_key, name)
  put_back(name, {})
  if not consumers[name] then return 0 end
  local ids = {}
  for i, row in ipairs(call('XPENDING', stream, group, '-', '+', consumers[name].pending, name)) do
    ids[i] = row[1]
    -- XCLAIM drops these without a word.
    if #call('XRANGE', stream, row[1], row[1]) == 0 then trimmed[#trimmed + 1] = row[1] end
  end
  hand_to(node, ids)
  -- DELCONSUMER discards pending entries, so it waits for proof that there are none.
  if #call('XPENDING', stream, group, '-', '+', 1, name) == 0 then
    call('XGROUP', 'DELCONSUMER', stream, group, name)
  end
  return #ids
end

local taken_over = {}
if args.take_over then
  local leases, dead = as_map(call('HGETALL', nodes_key)), {}
  for name, text in pairs(leases) do
    if cjson.decode(text).expires < now then dead[#dead + 1] = name end
  end
  for name, consumer in pairs(consumers) do
    if not leases[name] and name ~= PARKED and consumer.idle > args.ttl_ms then
      dead[#dead + 1] = name
    end
  end
  for _, name in ipairs(dead) do taken_over[name] = take_over(name) end
end

local new_peers = update_peers(as_map(call('HGETALL', nodes_key)))
first_unjudged(node) -- in case no other node looks

local pending = consumers[node] and consumers[node].pending or 0
local taken = call('SCARD', taken_key(node))
local erased_at = tonumber(call('ZRANGE', prefix .. 'erasures', -1, -1, 'WITHSCORES')[2] or 0)
return {now_ms = now, pending = pending, taken = taken, taken_over = taken_over, trimmed = trimmed,
  erased_at = erased_at, new_peers = new_peers}
