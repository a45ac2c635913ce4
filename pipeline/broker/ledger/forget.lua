-- Removes the forgotten streaks from one page of them.
--include ledger/health.lua
--include ledger/disabling.lua

local page = call('HSCAN', health_key, args.cursor, 'COUNT', 500)
for destination, text in pairs(as_map(page[2])) do
  if not parse_health(text) then
    clear_failures(destination)
    if not has_open_alert(text) then
      call('HDEL', health_key, destination)
      -- A sender's own records keep a mark that is mirrored.
      local is_needed = call('HEXISTS', disabled_key, destination) > call('HEXISTS', mirrored_key, destination)
      if not is_needed then clear_marks(destination) end
    end
  end
end
return {cursor = page[1]}
