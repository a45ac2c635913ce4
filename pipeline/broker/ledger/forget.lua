-- Removes the forgotten streaks from one page of them.
--include ledger/health.lua

local page = call('HSCAN', health_key, args.cursor, 'COUNT', 500)
for destination, text in pairs(as_map(page[2])) do
  if not parse_health(text) then
    clear_failures(destination)
    call('HDEL', health_key, destination)
    if call('HDEL', mirrored_key, destination) == 1 then call('HDEL', disabled_key, destination) end
  end
end
return {cursor = page[1]}
