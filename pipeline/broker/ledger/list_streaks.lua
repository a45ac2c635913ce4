-- One page of the streaks that are not forgotten.
--include ledger/health.lua

local page, failures = call('HSCAN', health_key, args.cursor, 'MATCH', args.match, 'COUNT', 1000), {}
for destination, text in pairs(as_map(page[2])) do
  local health = parse_health(text)
  failures[destination] = health and health.count
end
return {cursor = page[1], failures = failures}
