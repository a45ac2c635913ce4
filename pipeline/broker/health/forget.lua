-- Looks at one page of destinations, and deletes the streaks that are old enough to be forgotten.
local disabled = require('broker.health.disabled')
local lists = require('broker.lists')
local state = require('broker.health.state')

local function forget(destination, text)
  state.clear_failures(destination)
  if state.has_open_alert(text) then return end
  redis.call('HDEL', state.key, destination)
  -- A destination stays disabled for good. But logmq need not remember what Outpost's record has.
  local is_mirrored = redis.call('HEXISTS', disabled.mirrored_key, destination) == 1
  if is_mirrored or not disabled.since(destination) then disabled.clear(destination) end
end

return function(args)
  local page = redis.call('HSCAN', state.key, args.cursor, 'COUNT', 500)
  for destination, text in pairs(lists.as_map(page[2])) do
    if not state.parse(text) then forget(destination, text) end
  end
  return {cursor = page[1]}
end
