-- Fetches messages by id, until it has about `bytes`. One that is gone has no fields.

local lengths, parts, size = {}, {}, 0
for i, id in ipairs(args.ids) do
  local message = call('XRANGE', stream, id, id)[1]
  for _, part in ipairs(message and message[2] or {}) do
    parts[#parts + 1], size = part, size + #part
  end
  lengths[i] = message and #message[2] or 0
  if size >= args.bytes then break end
end
return {lengths = lengths}, parts
