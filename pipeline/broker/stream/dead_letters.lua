-- Writes dead letters, in the format that docs/formats.md gives.
local bound = require('broker.relay.bound')
local context = require('broker.context')

local dead_letters = {}

-- `letter` has the `body`, the `reason`, and in `replay` what a replay must carry. It may have the
-- `key` of the record that it keeps alive, and the `sinks` that gave up.
function dead_letters.write(letter)
  letter.replay.group = context.group
  redis.call('XADD', context.dead_stream, '*',
    'body', letter.body,
    'reason', letter.reason,
    'version', 1,
    'key', letter.key or '',
    'replay', cjson.encode(letter.replay),
    'sinks', letter.sinks and cjson.encode(letter.sinks) or '[]')
  bound.add_dead_letter(letter.body)
end

return dead_letters
