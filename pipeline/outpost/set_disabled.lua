#!lua flags=allow-oom
-- Sets or clears `disabled_at` in Outpost's record of a destination, and makes its summary match.
-- Returns 0, and changes nothing, if either has changed since the caller read it.
local record_key = KEYS[1]
local summaries_key = KEYS[2]
local id, old_disabled_at, disabled_at, old_summary, summary = unpack(ARGV)

if redis.call('HGET', record_key, 'id') ~= id
    or redis.call('HEXISTS', record_key, 'deleted_at') == 1
    or (redis.call('HGET', record_key, 'disabled_at') or '') ~= old_disabled_at
    or (redis.call('HGET', summaries_key, id) or '') ~= old_summary then
  return 0
end
if disabled_at == '' then
  redis.call('HDEL', record_key, 'disabled_at')
else
  redis.call('HSET', record_key, 'disabled_at', disabled_at)
end
if old_summary ~= '' then redis.call('HSET', summaries_key, id, summary) end
return 1
