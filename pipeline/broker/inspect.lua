-- Reads one entry's record, with the time until it expires and until each sink's next try.
local queues = require('broker.parking.queues')
local records = require('broker.records')

return function(args)
  local record = records.load(args.key)
  if not record then return end
  local next_tries_ms = {}
  for sink in pairs(record.id and record.sinks or {}) do
    next_tries_ms[sink] = queues.due_in_ms(sink, args.key, record)
  end
  return {found = {record = record, next_tries_ms = next_tries_ms, ttl_ms = records.ttl_ms(args.key)}}
end
