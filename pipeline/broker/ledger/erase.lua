-- Removes all that the ledger knows of these destinations and attempts.
--include ledger/health.lua
--include ledger/disabling.lua
--include stream/order.lua

for _, destination in ipairs(args.destinations or {}) do
  clear_failures(destination)
  clear_marks(destination)
  call('HDEL', health_key, destination)
  for _, sink in ipairs(args.sinks or {}) do call('DEL', line_key(sink, destination)) end
  call('DEL', prefix .. 'exhausted:' .. destination)
end
for _, scope in ipairs(args.exhausted_scopes or {}) do call('DEL', prefix .. 'exhausted:' .. scope) end
for _, key in ipairs(args.keys or {}) do call('DEL', record_prefix .. key) end
