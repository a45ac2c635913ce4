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
  local script = cjson.decode(ARGV[1]).script
  -- A message's name is its stream and its id.
  local function note(what, id, value) effects[#effects + 1] = {what, KEYS[1] .. ' ' .. id, value} end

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
    if script == 'broker.widespread.adopt' then effects[#effects + 1] = {'adopt', KEYS[1], value} end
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
    if key == KEYS[1] then note(script == 'broker.transfer.apply' and 'arrive' or 'add', id, words[3]) end
    if string.find(key, ':transfers:') and string.find(words[3], 'message') then note('leave', id, words[7]) end
    if string.find(key, ':alerts$') then effects[#effects + 1] = {'alert', words[5], words[7]} end
    return id
  end

  -- No other group reads the streams, so a message is deleted when it is acked or moved.
  function special.XDEL(key, ...)
    local count = 0
    for _, id in ipairs({...}) do
      if real.call('XDEL', key, id) == 1 then
        if key == KEYS[1] then note('ack', id) end
        count = count + 1
      end
    end
    return count
  end

  function special.HSET(key, ...)
    if string.find(key, ':disabled$') and script == 'broker.health.judge' then effects[#effects + 1] = {'disable', ...} end
    local fields = string.find(key, ':receipts:') and {...} or {}
    for i = 1, #fields, 2 do note('receipt', fields[i], fields[i + 1]) end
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

  return {call = call, pcall = real.pcall, acl_check_cmd = real.acl_check_cmd}
end)(redis)
