-- Writes dead letters, in the format that docs/formats.md gives, and keeps their records alive.
--
-- All dead letters are the main stream's. The record of each stays in its entry's partition.
local bound = require('broker.relay.bound')
local context = require('broker.context')
local records = require('broker.records')
local transfers = require('broker.transfer.queues')

local dead_letters = {}

-- In a partition, this set has the keys of the records that dead letters keep alive.
local kept_key = context.prefix .. 'dead_records'

-- `dead_letter` has the `reason`, and in `replay` what a replay must carry. It may have the `key` of
-- the record that it keeps alive, and the `sinks` that gave up.
function dead_letters.write(dead_letter, body)
  if transfers.leave_to_main('dead_letter', dead_letter, body) then return end
  dead_letter.replay.group = context.group
  redis.call('XADD', context.dead_stream, '*',
    'body', body,
    'reason', dead_letter.reason,
    'version', 1,
    'key', dead_letter.key or '',
    'replay', cjson.encode(dead_letter.replay),
    'sinks', dead_letter.sinks and cjson.encode(dead_letter.sinks) or '[]')
  bound.add_dead_letter(body)
end

-- Notes whether a dead letter keeps this record alive.
function dead_letters.note_kept(key, is_kept)
  if context.partition then redis.call(is_kept and 'SADD' or 'SREM', kept_key, key) end
end

function dead_letters.may_keep_records()
  if context.partition then return redis.call('EXISTS', kept_key) == 1 end
  return redis.call('XLEN', context.dead_stream) > 0
end

-- A record that no dead letter and no message needs any more starts to expire. `release` has its
-- `key`, the `dedup_ms`, and `is_replay` unless the dead letter was purged.
function dead_letters.release_record(release)
  local record = records.load(release.key)
  dead_letters.note_kept(release.key, record and (record.letters or 0) > 1)
  if not (record and record.letters) then return end
  record.letters = record.letters > 1 and record.letters - 1 or nil
  records.save(release.key, record)
  local is_on_stream = not record.done and (release.is_replay or record.id)
  if not (record.letters or is_on_stream) then records.expire(release.key, release.dedup_ms) end
end

return dead_letters
