-- Which nodes are dead.
--include clock.lua
--include nodes/fence.lua
--include stream/messages.lua

local function read_consumers()
  local consumers = {}
  for _, row in ipairs(read_groups() and call('XINFO', 'CONSUMERS', stream, group) or {}) do
    local consumer = as_map(row)
    consumers[consumer.name] = consumer
  end
  return consumers
end

local function find_dead(leases, consumers, ttl_ms)
  local dead = {}
  for name, text in pairs(leases) do
    if cjson.decode(text).expires < now then dead[#dead + 1] = name end
  end
  for name, consumer in pairs(consumers) do
    if not leases[name] and name ~= PARKED and consumer.idle > ttl_ms then dead[#dead + 1] = name end
  end
  return dead
end
