-- Writes dead letters, in the format that docs/formats.md gives.
local bound = require('broker.relay.bound')
local context = require('broker.context')

local dead_letters = {}

-- `dead_letter` has the `body`, the `reason`, and in `replay` what a replay must carry. It may
-- have the `key` of the record that it keeps alive, and the `sinks` that gave up.
function dead_letters.write(dead_letter)
  dead_letter.replay.group = context.group
  redis.call('XADD', context.dead_stream, '*',
    'body', dead_letter.body,
    'reason', dead_letter.reason,
    'version', 1,
    'key', dead_letter.key or '',
    'replay', cjson.encode(dead_letter.replay),
    'sinks', dead_letter.sinks and cjson.encode(dead_letter.sinks) or '[]')
  bound.add_dead_letter(dead_letter.body)
end

return dead_letters
