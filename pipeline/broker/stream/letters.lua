-- Writes a dead letter. `replay` says what a replay of it must carry; `key` names the record that
-- it keeps alive, and `sinks` those that gave up.
--include stream/waiting.lua

local function write_letter(body, reason, replay, key, sinks)
  replay.group = group
  call('XADD', dead_stream, '*', 'body', body, 'reason', reason, 'version', 1,
    'key', key or '', 'replay', cjson.encode(replay), 'sinks', sinks and cjson.encode(sinks) or '[]')
  add_waiting('dead', #body + ENTRY_OVERHEAD)
end
