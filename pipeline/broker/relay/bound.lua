-- Counts the bytes of Redis that a source's parked entries and the dead letters take, and holds
-- them to `source.max_waiting_bytes`. Until a source has run, there is no bound and no count.
--
-- Each partition counts its own bytes, and the source tells it the sum of the others'.
local context = require('broker.context')
local lists = require('broker.lists')

local bound = {}

local key = context.prefix .. 'waiting'
-- Redis needs about this much for a parked entry or a dead letter, beside its body.
local OVERHEAD_BYTES = 500
-- A source that has paused goes on when the count has fallen to this share of the bound.
local RESUME_SHARE = 0.9

local loaded

local function load()
  if not loaded then
    local fields = lists.as_map(redis.call('HGETALL', key))
    loaded = {
      bytes = tonumber(fields.bytes or 0),
      dead = tonumber(fields.dead or 0),
      elsewhere = tonumber(fields.elsewhere or 0),
      max_bytes = tonumber(fields.most or 0),
      can_reject = fields.rejects == '1',
      is_full = fields.full == '1',
    }
  end
  return loaded
end

local function add(field, size)
  local counts = load()
  if counts.max_bytes == 0 then return end
  counts[field] = math.max(0, counts[field] + size)
  redis.call('HSET', key, field, string.format('%d', counts[field]))
end

function bound.parked_bytes() return load().bytes end

function bound.dead_bytes() return load().dead end

function bound.own_bytes() return load().bytes + load().dead end

function bound.total_bytes() return bound.own_bytes() + load().elsewhere end

function bound.has_room() return load().max_bytes == 0 or bound.total_bytes() < load().max_bytes end

-- Returns whether the source can reject a message to its broker's own dead-letter queue.
function bound.can_reject() return load().can_reject end

-- Returns whether the source must stop reading.
function bound.is_full() return load().is_full end

function bound.set_full(is_full)
  if load().is_full == is_full then return end
  load().is_full = is_full
  redis.call('HSET', key, 'full', is_full and 1 or 0)
end

function bound.resume_if_low()
  if bound.total_bytes() <= load().max_bytes * RESUME_SHARE then bound.set_full(false) end
end

-- `max_bytes` is text, since Lua would write a large number with an exponent.
function bound.configure(max_bytes, can_reject)
  local counts = load()
  if counts.max_bytes == tonumber(max_bytes) and counts.can_reject == can_reject then return end
  counts.max_bytes = tonumber(max_bytes)
  counts.can_reject = can_reject
  redis.call('HSET', key, 'most', max_bytes, 'rejects', can_reject and 1 or 0)
  bound.set_full(false) -- The next entry that does not fit will set it again.
end

function bound.note_elsewhere(bytes)
  if load().elsewhere == tonumber(bytes) then return end
  load().elsewhere = tonumber(bytes)
  redis.call('HSET', key, 'elsewhere', bytes)
end

-- Counts an entry that is about to be parked. Returns false if it must be rejected instead.
-- `size` is nil unless the entry can be returned to a source.
function bound.admit(size, when_full, record)
  if not size then return true end
  local max_bytes = load().max_bytes
  local total = bound.total_bytes() + size + OVERHEAD_BYTES
  if total > max_bytes then
    -- One failed send is a poor reason to reject an entry, so such entries get twice the room.
    local may_reject = when_full == 'reject' or total > 2 * max_bytes
    if when_full == 'block' or not bound.can_reject() then
      bound.set_full(true)
    elseif may_reject and not record.verdict then
      return false
    end
  end
  record.bytes = size + OVERHEAD_BYTES
  add('bytes', record.bytes)
  return true
end

-- Stops counting an entry that is no longer parked.
function bound.release(record)
  if record.bytes then add('bytes', -record.bytes) end
  record.bytes = nil
end

-- Counts a parked entry that has come from another partition, perhaps before any source has run here.
function bound.readmit(record)
  if not record.bytes then return end
  load().bytes = load().bytes + record.bytes
  redis.call('HSET', key, 'bytes', string.format('%d', load().bytes))
end

function bound.add_dead_letter(body) add('dead', #body + OVERHEAD_BYTES) end

function bound.remove_dead_letter(body) add('dead', -#body - OVERHEAD_BYTES) end

function bound.reset_parked() add('bytes', -bound.parked_bytes()) end

function bound.reset_dead() add('dead', -bound.dead_bytes()) end

return bound
