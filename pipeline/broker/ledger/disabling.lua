-- Whether a destination is disabled, and by whom. A mark is the time of that, in ms, as text.
--include ledger/health.lua

local disabled_key = prefix .. 'disabled'
-- Who made the latest mark, and that mark. It stays when logmq takes its own back.
local disabled_by_key = prefix .. 'disabled_by'
-- The marks that a sender's own records are known to have, or to have had.
local mirrored_key = prefix .. 'mirrored'

-- A command or a script has no log of its own, so a node writes the line. See switches.py.
local function note_switch(destination, what, by)
  call('XADD', prefix .. 'switches', 'MAXLEN', 10000, '*', 'subject', destination, 'what', what, 'by', by)
end

local function is_logmqs(destination, mark)
  return call('HGET', disabled_by_key, destination) == 'logmq ' .. mark
end

local function set_mark(destination, mark, by)
  call('HSET', disabled_key, destination, mark)
  call('HSET', disabled_by_key, destination, by .. ' ' .. mark)
end

-- For a success that has emptied the streak. If it was made before logmq disabled the destination,
-- then logmq was behind, and wrong.
local function take_back(destination, stamp)
  local mark = call('HGET', disabled_key, destination)
  if mark and is_logmqs(destination, mark) and stamp_ms(stamp) <= tonumber(mark) then
    call('HDEL', disabled_key, destination)
    note_switch(destination, 'enabled', 'logmq')
  end
end

local function clear_marks(destination)
  for _, hash in ipairs({disabled_key, disabled_by_key, mirrored_key}) do call('HDEL', hash, destination) end
end

-- Enables a destination, and clears its failures. Those before `stamp` will not count either. An
-- alert stays open, for a success to close.
local function start_afresh(destination, stamp, by)
  local health = decode_health(destination, call('HGET', health_key, destination))
  health.count, health.announced = 0, 0
  if stamp > health.floor then health.floor = stamp end
  clear_failures(destination)
  call('HSET', health_key, destination, encode_health(health))
  clear_marks(destination)
  note_switch(destination, 'enabled', by)
end
