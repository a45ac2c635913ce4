-- For each ordered sink and destination, the line of entries that raised alerts, in the order raised.
--
-- An entry's record says whether it is finished there. So a line needs no word from anyone: whoever
-- looks at it next drops those from its head.
--include stream/messages.lua
--include ledger/records.lua
--include stream/queues.lua

local LINE_TTL = 30 * 86400 * 1000
local LOOK_AGAIN = 60000 -- for an entry that waits its turn, in case nothing wakes it
local woken = {} -- the sinks that have an entry whose turn has come

local function line_key(sink, destination) return prefix .. 'line:' .. sink .. '\t' .. destination end
local function owes_alerts(progress) return (progress.owed or 0) > 1 and not progress.given_up end

local function join_lines(key, line)
  for _, sink in ipairs(line.sinks) do
    local name = line_key(sink, line.destination)
    call('ZADD', name, (call('ZRANGE', name, -1, -1, 'WITHSCORES')[2] or 0) + 1, key)
    call('PEXPIRE', name, LINE_TTL)
  end
end

local function is_in_line(sink, key, record)
  if not (record and record.line and record.id) or record.done then return false end
  if call('PTTL', record_prefix .. key) >= 0 or not message_fields(record.id) then return false end
  local progress = record.sinks and record.sinks[sink]
  if progress then return owes_alerts(progress) end
  return not record.parked
end

local function wake(sink, key, record)
  local progress = record.sinks and record.sinks[sink]
  local tries = progress and progress.tries or 0
  if progress and call('ZREM', due_key(sink), due_member(record.id, key, tries)) == 1 then
    enqueue(sink, key, record, tries)
    woken[sink] = true
  end
end

-- Returns the key of the entry whose turn it is, if any.
local function move_up(sink, destination)
  local name, has_moved = line_key(sink, destination), false
  while true do
    local key = call('ZRANGE', name, 0, 0)[1]
    if not key then return nil end
    local record = load_record(key)
    if is_in_line(sink, key, record) then
      if has_moved then wake(sink, key, record) end
      return key
    end
    call('ZREM', name, key)
    has_moved = true
  end
end

local function must_wait(sink, key, line)
  local first = move_up(sink, line.destination)
  return first ~= key and call('ZSCORE', line_key(sink, line.destination), key) ~= false
end
