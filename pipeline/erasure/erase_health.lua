-- Deletes all that Redis holds about these destinations and attempts.
local disabled = require('broker.health.disabled')
local fifo = require('broker.parking.fifo')
local history = require('broker.health.history')
local incident = require('broker.health.incident')
local pending = require('broker.widespread.pending')
local records = require('broker.records')
local signs = require('broker.health.signs')
local spans = require('broker.health.spans')
local state = require('broker.health.state')

local function erase_signs(destinations)
  local stored = spans.load()
  local is_erased = {}
  for _, destination in ipairs(destinations) do is_erased[signs.source_of(destination)] = true end
  local count = #stored.signs
  for i = count, 1, -1 do
    if is_erased[stored.signs[i].source] then table.remove(stored.signs, i) end
  end
  if #stored.signs < count then spans.save(stored) end
  pending.erase(is_erased)
end

return function(args)
  if args.destinations then erase_signs(args.destinations) end
  for position, event_id in pairs(args.history or {}) do history.delete(position, event_id) end
  for _, destination in ipairs(args.destinations or {}) do
    state.clear_failures(destination)
    disabled.clear(destination)
    incident.delete(destination)
    redis.call('HDEL', state.key, destination)
    redis.call('DEL', state.exhausted_key(destination))
    for _, sink in ipairs(args.sinks or {}) do fifo.delete(sink, destination) end
  end
  for _, scope in ipairs(args.exhausted_scopes or {}) do redis.call('DEL', state.exhausted_key(scope)) end
  for _, key in ipairs(args.record_keys or {}) do records.delete(key) end
end
