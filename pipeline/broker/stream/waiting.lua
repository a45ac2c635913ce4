-- How much of Redis is taken by what a source has left there, and the bound on that.
--
-- `bytes` is of its parked entries, and `dead` of the dead letters. `most` is their bound, or 0 if
-- no source has run. Past it the source either `rejects`, or pauses while this is `full`.

local waiting_key = prefix .. 'waiting'
local ENTRY_OVERHEAD = 500 -- what Redis needs for a parked entry or a letter beside its body
local loaded_waiting

local function get_waiting()
  if not loaded_waiting then
    local found = as_map(call('HGETALL', waiting_key))
    loaded_waiting = {bytes = tonumber(found.bytes or 0), dead = tonumber(found.dead or 0),
      most = tonumber(found.most or 0), rejects = found.rejects == '1', full = found.full == '1'}
  end
  return loaded_waiting
end

local function waiting_total() return get_waiting().bytes + get_waiting().dead end

local function add_waiting(field, size)
  local waiting = get_waiting()
  if waiting.most == 0 then return end
  waiting[field] = math.max(0, waiting[field] + size)
  call('HSET', waiting_key, field, string.format('%d', waiting[field]))
end

local function set_full(is_full)
  if get_waiting().full == is_full then return end
  get_waiting().full = is_full
  call('HSET', waiting_key, 'full', is_full and 1 or 0)
end

local function has_room_for_letters()
  return get_waiting().most == 0 or waiting_total() < get_waiting().most
end
