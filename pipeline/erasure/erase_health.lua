-- Deletes all that Redis holds about these destinations and attempts.
local disabled = require('broker.health.disabled')
local fifo = require('broker.parking.fifo')
local incident = require('broker.health.incident')
local records = require('broker.records')
local state = require('broker.health.state')

return function(args)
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
