-- Keeps each sink's queue of parked entries. No other file knows how these are stored.
--
-- An entry waits out its backoff in `due:<sink>`, and then moves to `ready:<sink>`. A node that
-- takes it for a retry lists it in `taken:<node>` until the retry is settled. So if the node dies,
-- whoever takes over can requeue the entry.
local clock = require('broker.clock')
local context = require('broker.context')
local lists = require('broker.lists')
local records = require('broker.records')

local queues = {}

local sinks_key = context.prefix .. 'queues'
local function due_key(sink) return context.prefix .. 'due:' .. sink end
local function ready_key(sink) return context.prefix .. 'ready:' .. sink end
local function taken_key(node) return context.prefix .. 'taken:' .. node end

local function due_member(id, key, tries) return tries .. ' ' .. id .. ' ' .. key end
local function ready_member(id, key) return id .. ' ' .. key end
local function taken_member(tag) return table.concat({tag.message_id, tag.key, tag.serial, tag.sink}, ' ') end

local function tries_at(sink, record) return (records.progress(record, sink) or {}).tries or 0 end

-- The ready entries are sorted by their tries. Those that raised an alert get this much less, so
-- they come before all others.
local ALERT_PRIORITY = 2 ^ 30

local function add_ready(sink, id, key, record, tries)
  local score = tries - (record and record.verdict and ALERT_PRIORITY or 0)
  redis.call('ZADD', ready_key(sink), score, ready_member(id, key))
end

-- Adds an entry to a sink's queue. It is due after `delay_ms`, or at once if that is nil.
function queues.add(sink, key, record, delay_ms)
  local tries = tries_at(sink, record)
  if not delay_ms then return add_ready(sink, record.id, key, record, tries) end
  redis.call('ZADD', due_key(sink), clock.now_ms + delay_ms, due_member(record.id, key, tries))
end

local listed_sinks = {}

local function list_sink(sink)
  if not listed_sinks[sink] then redis.call('SADD', sinks_key, sink) end
  listed_sinks[sink] = true
end

-- Queues an entry at each of these sinks that will try it again, and saves its record. `delays` has
-- the backoffs in seconds. The caller must also give the message to the consumer `parked`.
function queues.park(key, record, progress_by_sink, delays)
  for sink, progress in pairs(progress_by_sink) do
    if progress.owed and not progress.given_up then
      queues.add(sink, key, record, delays[sink] and math.ceil(delays[sink] * 1000))
      list_sink(sink)
    end
  end
  record.parked = true
  records.save(key, record)
end

-- Makes an entry ready now. Returns false if it was not waiting out a backoff.
function queues.end_backoff(sink, key, record)
  local member = due_member(record.id, key, tries_at(sink, record))
  if redis.call('ZREM', due_key(sink), member) == 0 then return false end
  queues.add(sink, key, record)
  return true
end

-- Makes the entries ready whose backoff ends by this time.
function queues.end_backoffs(sink, until_ms)
  local members = redis.call('ZRANGE', due_key(sink), '-inf', until_ms, 'BYSCORE', 'LIMIT', 0, 2000)
  for _, member in ipairs(members) do
    local tries, id, key = string.match(member, '^(%d+) (%S+) (%S+)$')
    add_ready(sink, id, key, records.load(key), tries)
  end
  lists.call_with('ZREM', due_key(sink), members)
end

local function as_entries(members)
  local entries = {}
  for i, member in ipairs(members) do
    local id, key = string.match(member, '^(%S+) (%S+)$')
    entries[i] = {id = id, key = key}
  end
  return entries
end

-- Returns the ready entries' ids and keys: alerts first, and then the least tried first.
function queues.peek(sink, count, only_alerts)
  local max_score = only_alerts and '(0' or '+inf'
  return as_entries(redis.call('ZRANGE', ready_key(sink), '-inf', max_score, 'BYSCORE', 'LIMIT', 0, count))
end

-- Returns a list with the one entry that should probe a failing sink. That is the least tried one,
-- and the newest of those, so that an entry which the sink always refuses is not chosen again and
-- again. A probe spends a try, so an alert is chosen only if every other entry has had more tries.
function queues.peek_probe(sink)
  local function lowest_score(from, to)
    return tonumber(redis.call('ZRANGE', ready_key(sink), from, to, 'BYSCORE', 'LIMIT', 0, 1, 'WITHSCORES')[2])
  end
  local of_alert = lowest_score('-inf', '(0')
  local of_other = lowest_score(0, '+inf')
  local prefers_alert = of_alert and (not of_other or of_alert + ALERT_PRIORITY < of_other)
  local score = prefers_alert and of_alert or of_other or 0
  return as_entries(redis.call('ZRANGE', ready_key(sink), score, score, 'BYSCORE', 'REV', 'LIMIT', 0, 1))
end

-- Removes entries that `peek` or `peek_probe` returned.
function queues.remove_ready(sink, entries)
  local members = {}
  for i, entry in ipairs(entries) do members[i] = ready_member(entry.id, entry.key) end
  lists.call_with('ZREM', ready_key(sink), members)
end

-- Removes an entry from one sink's queue. Returns false if it was not there.
function queues.remove_at(sink, key, record)
  local count = redis.call('ZREM', due_key(sink), due_member(record.id, key, tries_at(sink, record)))
  return count + redis.call('ZREM', ready_key(sink), ready_member(record.id, key)) > 0
end

-- Removes an entry from every sink's queue.
function queues.remove(key, record)
  for sink in pairs(record.sinks or {}) do queues.remove_at(sink, key, record) end
end

-- Notes that this node has taken these retries.
function queues.hold(tags)
  local members = {}
  for i, tag in ipairs(tags) do members[i] = taken_member(tag) end
  lists.call_with('SADD', taken_key(context.node), members)
end

-- Ends a retry. Returns false if this node did not hold it.
function queues.release(tag) return redis.call('SREM', taken_key(context.node), taken_member(tag)) == 1 end

function queues.count_held() return redis.call('SCARD', taken_key(context.node)) end

-- Puts the retries that a node has taken back in their queues, except those with these tags.
function queues.requeue(node, except_tags)
  local is_excepted = {}
  for _, tag in ipairs(except_tags) do is_excepted[taken_member(tag)] = true end
  for _, member in ipairs(redis.call('SMEMBERS', taken_key(node))) do
    if not is_excepted[member] then
      local id, key, sink = string.match(member, '^(%S+) (%S+) %S+ (.*)$')
      local record = records.load(key)
      add_ready(sink, id, key, record, tries_at(sink, record))
      list_sink(sink)
      redis.call('SREM', taken_key(node), member)
    end
  end
end

-- Returns the time until a sink's next entry is due. If it has none, the sink is no longer listed.
function queues.next_due_in_ms(sink)
  if redis.call('EXISTS', ready_key(sink)) == 1 then return 0 end
  local soonest = redis.call('ZRANGE', due_key(sink), 0, 0, 'WITHSCORES')[2]
  if soonest then return math.max(0, soonest - clock.now_ms) end
  redis.call('SREM', sinks_key, sink)
end

-- Returns the time until one entry is due at a sink, or nil if it is not in that sink's queue.
function queues.due_in_ms(sink, key, record)
  local due_ms = redis.call('ZSCORE', due_key(sink), due_member(record.id, key, tries_at(sink, record)))
  if due_ms then return math.max(0, due_ms - clock.now_ms) end
  return redis.call('ZSCORE', ready_key(sink), ready_member(record.id, key)) and 0 or nil
end

function queues.sinks() return redis.call('SMEMBERS', sinks_key) end

function queues.lengths()
  local lengths = {}
  for _, sink in ipairs(queues.sinks()) do
    lengths[sink] = redis.call('ZCARD', due_key(sink)) + redis.call('ZCARD', ready_key(sink))
  end
  return lengths
end

return queues
