-- Stores how many partitions there are. Each stream has its own copy, since a script sees only one slot.
local context = require('broker.context')

local layout = {}

local format_key = context.prefix .. 'format'
-- This is absent if there is one partition.
local count_key = context.prefix .. 'partitions'
-- While the number is being changed, this has `Change` of pipeline/broker/overview.py, as JSON.
local change_key = context.prefix .. 'change'
-- In a partition, this has the `claimed_ms` of the latest change.
local seized_key = context.prefix .. 'seized'
local former_key = context.prefix .. 'former_partitions'

-- A sender may go on using a former partition's stream, which is looked at until it has been empty this long.
local FORMER_TTL_MS = 30 * 86400 * 1000

function layout.load()
  local format, count, change, former = unpack(redis.call('MGET', format_key, count_key, change_key, former_key))
  return {
    format = format or nil,
    count = tonumber(count),
    change = change and cjson.decode(change) or nil,
    former = tonumber(former),
  }
end

-- connection.py names the formats.
function layout.save(count)
  redis.call('SET', format_key, count > 1 and 2 or 1)
  redis.call('DEL', change_key, count_key)
  if count > 1 then redis.call('SET', count_key, count) end
end

function layout.save_change(change)
  redis.call('SET', format_key, 2)
  redis.call('SET', change_key, cjson.encode(change))
end

-- A node that was paused in the middle of a change must not stop a partition after another has ended it.
function layout.seize(change)
  if change.claimed_ms < tonumber(redis.call('GET', seized_key) or 0) then error({err = 'TAKENOVER by a peer'}) end
  redis.call('SET', seized_key, string.format('%d', change.claimed_ms))
  layout.save_change(change)
end

function layout.note_former(count)
  redis.call('SET', former_key, math.max(count, layout.load().former or 0))
  redis.call('PEXPIRE', former_key, FORMER_TTL_MS)
end

-- Fails the script unless the caller has the same number. An empty Redis takes the caller's.
function layout.check_to_join()
  local stored = layout.load()
  if not stored.format then return layout.save(context.partitions or 1) end
  if stored.change or stored.count ~= context.partitions then error({err = 'PARTITIONS have changed'}) end
end

-- Fails the script if another node has taken the change over, or finished it.
function layout.check_token(token)
  local change = layout.load().change
  if not change or change.token ~= token then error({err = 'TAKENOVER by a peer'}) end
end

return layout
