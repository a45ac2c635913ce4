-- Takes over what a sender's own records say of its destinations. Safe to run again.
--include clock.lua
--include ledger/streak.lua

local function is_marked(destination, at) return call('HGET', disabled_key, destination) == at end

for destination, at in pairs(args.enabled or {}) do
  if is_marked(destination, at) then start_afresh(destination, string.format('%013d000000', at)) end
end
for destination, at in pairs(args.written or {}) do
  if is_marked(destination, at) then call('HSET', mirrored_key, destination, at) end
end
for destination, at in pairs(args.disabled or {}) do
  at = string.format('%d', math.min(at, now))
  if call('HSETNX', disabled_key, destination, at) == 1 then
    call('HSET', mirrored_key, destination, at)
  end
end

-- These failures have no times, so they go before any that is yet to come.
for _, streak in ipairs(args.streaks or {}) do
  local destination, rules = streak.destination, streak.rules
  local health = decode_health(destination, call('HGET', health_key, destination))
  for _, key in ipairs(streak.keys) do add_failure(destination, health, health.floor .. key, rules) end
  health.announced = math.max(health.announced, reached(rules.levels, health.count))
  if health.announced > 0 then health.alerted = '1' end
  call('HSET', health_key, destination, encode_health(health))
end

for scope, ms in pairs(args.exhausted or {}) do
  call('SET', prefix .. 'exhausted:' .. scope, 1, 'NX', 'PX', ms)
end
