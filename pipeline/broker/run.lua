-- Calls a script with its arguments and bodies, and encodes what it returns. See script.py.
local caller = require('broker.caller')

local function encode(reply)
  for name, value in pairs(reply) do
    -- cjson would write an empty list as an object, so the field is left to its default.
    if type(value) == 'table' and next(value) == nil then reply[name] = nil end
  end
  return cjson.encode(reply)
end

return function(script)
  local repeated_reply = caller.find_lost_reply()
  if repeated_reply then return {repeated_reply, {}, caller.stored_write_count()} end

  local bodies = {}
  for i = 3, #ARGV do bodies[i - 2] = ARGV[i] end
  local reply, returned_bodies = script(cjson.decode(ARGV[2]), bodies)
  local encoded = encode(reply or {})
  caller.keep_reply(encoded)
  return {encoded, returned_bodies or {}, caller.new_write_count()}
end
