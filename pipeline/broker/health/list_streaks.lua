-- Returns the lengths of one page of streaks, leaving out those that are forgotten.
local lists = require('broker.lists')
local state = require('broker.health.state')

return function(args)
  local page = redis.call('HSCAN', state.key, args.cursor, 'MATCH', args.match, 'COUNT', 1000)
  local failures = {}
  for destination, text in pairs(lists.as_map(page[2])) do
    local health = state.parse(text)
    failures[destination] = health and health.failures
  end
  return {cursor = page[1], failures = failures}
end
