-- Each sink's queue of parked entries, and the retries that each node has taken from them.
--include clock.lua
--include ledger/records.lua

local queues_key = prefix .. 'queues'

local function due_key(sink) return prefix .. 'due:' .. sink end
local function ready_key(sink) return prefix .. 'ready:' .. sink end
local function taken_key(owner) return prefix .. 'taken:' .. owner end

-- A retry's tag, as the set of those that a node has taken holds it.
local function taken_member(tag)
  return table.concat({tag.message_id, tag.key, tag.serial, tag.sink}, ' ')
end

local function due_member(id, key, tries) return tries .. ' ' .. id .. ' ' .. key end

-- An entry that raised an alert goes before all that did not.
local URGENT = 2 ^ 30
local function ready_score(record, tries) return tries - (record and record.verdict and URGENT or 0) end

-- Puts an entry in a sink's queue: at once, by tries, or after `delay` ms.
local function enqueue(sink, key, record, tries, delay)
  if delay then
    call('ZADD', due_key(sink), now + delay, due_member(record.id, key, tries))
  else
    call('ZADD', ready_key(sink), ready_score(record, tries), record.id .. ' ' .. key)
  end
end

-- Puts the retries that `owner` took back in their queues, but for the members in `keep`.
local function put_back(owner, keep)
  for _, member in ipairs(call('SMEMBERS', taken_key(owner))) do
    if not keep[member] then
      local id, key, sink = string.match(member, '^(%S+) (%S+) %S+ (.*)$')
      local record = load_record(key)
      local progress = record and record.sinks and record.sinks[sink]
      enqueue(sink, key, {id = id, verdict = record and record.verdict}, progress and progress.tries or 0)
      call('SADD', queues_key, sink)
      call('SREM', taken_key(owner), member)
    end
  end
end
