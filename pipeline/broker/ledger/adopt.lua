-- Takes over what a sender's own records say of its destinations. Safe to run again.
--include clock.lua
--include ledger/disabling.lua
--include ledger/streak.lua
--include ledger/rules.lua

for destination, mark in pairs(args.enabled or {}) do
  if call('HGET', disabled_key, destination) == mark then
    start_afresh(destination, string.format('%013d000000', mark), 'outpost')
  end
end
-- Even a mark that is gone by now is noted, so that it is cleared from those records again.
for destination, mark in pairs(args.written or {}) do call('HSET', mirrored_key, destination, mark) end
for destination, mark in pairs(args.cleared or {}) do
  if call('HGET', mirrored_key, destination) == mark then call('HDEL', mirrored_key, destination) end
end
for destination, at in pairs(args.disabled or {}) do
  local mark = call('HGET', disabled_key, destination)
  if not is_logmqs(destination, at) and (not mark or is_logmqs(destination, mark)) then
    mark = string.format('%d', math.min(at, now))
    set_mark(destination, mark, 'outpost')
    call('HSET', mirrored_key, destination, mark)
    note_switch(destination, 'disabled', 'outpost')
  end
end

for _, streak in ipairs(args.streaks or {}) do
  local destination, rules = streak.destination, streak.rules
  local health = decode_health(destination, call('HGET', health_key, destination))
  if streak.success and streak.success > health.floor then
    end_streak_at(destination, streak.success, rules, health)
  end
  -- These failures have no times, so they go before any that is yet to come.
  for _, key in ipairs(streak.keys) do add_failure(destination, health, health.floor .. key, rules) end
  if #streak.keys > 0 then
    health.announced = math.max(health.announced, reached(rules.levels, health.count))
    if health.announced > 0 then health.alerted = '1' end
  end
  call('HSET', health_key, destination, encode_health(health))
end

for scope, ms in pairs(args.exhausted or {}) do
  call('SET', prefix .. 'exhausted:' .. scope, 1, 'NX', 'PX', ms)
end
