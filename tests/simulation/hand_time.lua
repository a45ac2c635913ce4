-- Goes before each script, and hides `redis` behind one that is handed the time, as the last key.
--
-- The virtual time is decades ahead, so Redis expires nothing by itself. This also lists the effects
-- that the simulation must know of, and takes the chance out of the order of a set's members.
local effects = {}
local redis = (function(real)
  local now_us = tonumber(KEYS[#KEYS])
  local now_ms = math.floor(now_us / 1000)
  local function text(number) return string.format('%d', number) end
  local special = {}

  function special.TIME() return {text(math.floor(now_us / 1e6)), text(now_us % 1e6)} end

  function special.PEXPIRE(key, ms)
    local at = text(now_ms + ms)
    if tonumber(ms) < 3600000 then effects[#effects + 1] = {'expire', key, at} end
    return real.call('PEXPIREAT', key, at)
  end

  function special.PTTL(key)
    local at = real.call('PEXPIRETIME', key)
    return at < 0 and at or math.max(0, at - now_ms)
  end

  function special.SET(key, value, ...)
    local mode, unit, ms = ...
    if unit ~= 'PX' then return real.call('SET', key, value, ...) end
    local is_set = real.call('SET', key, value, mode)
    if is_set then special.PEXPIRE(key, ms) end
    return is_set
  end

  function special.XADD(key, ...)
    local words = {...}
    local id_index = words[1] == 'MAXLEN' and 3 or 1
    words[id_index] = text(now_ms) .. '-*'
    local id = real.pcall('XADD', key, unpack(words))
    -- After the clock has gone back, Redis counts on from the stream's last id.
    if type(id) == 'table' then id = real.call('XADD', key, ...) end
    if key == KEYS[1] then effects[#effects + 1] = {'add', id, words[3]} end
    return id
  end

  function special.XACK(key, group, ...)
    local count = 0
    for _, id in ipairs({...}) do
      if real.call('XACK', key, group, id) == 1 then
        effects[#effects + 1] = {'ack', id}
        count = count + 1
      end
    end
    return count
  end

  function special.HSET(key, ...)
    if string.find(key, ':disabled$') then effects[#effects + 1] = {'disable', ...} end
    local fields = string.find(key, ':receipts:') and {...} or {}
    for i = 1, #fields, 2 do effects[#effects + 1] = {'receipt', fields[i], fields[i + 1]} end
    return real.call('HSET', key, ...)
  end

  -- Only judging writes records this way.
  function special.MSET(...)
    local names = {}
    for i = 1, select('#', ...), 2 do names[#names + 1] = string.match((select(i, ...)), '%x+$') end
    effects[#effects + 1] = {'judge', table.concat(names, ' ')}
    return real.call('MSET', ...)
  end

  function special.SMEMBERS(key)
    local members = real.call('SMEMBERS', key)
    table.sort(members)
    return members
  end

  function special.XINFO(...)
    local rows = real.call('XINFO', ...)
    for _, row in ipairs(rows) do
      for i = 1, #row, 2 do
        if row[i] == 'idle' then row[i + 1] = 0 end
      end
    end
    return rows
  end

  local function call(name, ...)
    if special[name] then return special[name](...) end
    return real.call(name, ...)
  end

  return {call = call, pcall = real.pcall}
end)(redis)
