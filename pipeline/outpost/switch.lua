#!lua flags=allow-oom
-- Sets or clears `disabled_at` in a destination's record, with its summary to match. Returns 0, and
-- changes nothing, if either is no longer as it was read.
local record, summaries = KEYS[1], KEYS[2]
local id, old_at, at, old_summary, new_summary = unpack(ARGV)

if redis.call('HGET', record, 'id') ~= id or redis.call('HEXISTS', record, 'deleted_at') == 1
    or (redis.call('HGET', record, 'disabled_at') or '') ~= old_at
    or (redis.call('HGET', summaries, id) or '') ~= old_summary then
  return 0
end
if at == '' then
  redis.call('HDEL', record, 'disabled_at')
else
  redis.call('HSET', record, 'disabled_at', at)
end
if old_summary ~= '' then redis.call('HSET', summaries, id, new_summary) end
return 1
