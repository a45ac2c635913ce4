-- One step of the scan that removes streaks with no attempt for 30 days. Returns the next cursor.
--include ledger/streak.lua

local page = call('HSCAN', health_key, args.cursor, 'COUNT', 500)
for destination, text in pairs(as_map(page[2])) do
  if today - string.match(text, ' (%d+)') >= FORGET_AFTER then
    call('DEL', failures_key(destination))
    call('HDEL', health_key, destination)
  end
end
return page[1]
