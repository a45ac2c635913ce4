-- Fetches messages by id, and stops after the one that reaches `bytes`. Their fields' names and
-- values go back as bodies. A message that has been deleted has no fields.
local context = require('broker.context')

return function(args)
  local lengths = {}
  local parts = {}
  local size = 0
  for i, id in ipairs(args.ids) do
    local message = redis.call('XRANGE', context.stream, id, id)[1]
    local fields = message and message[2] or {}
    for _, part in ipairs(fields) do
      parts[#parts + 1] = part
      size = size + #part
    end
    lengths[i] = #fields
    if size >= args.bytes then break end
  end
  return {lengths = lengths}, parts
end
