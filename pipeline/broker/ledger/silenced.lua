-- Whether a failure is silenced. See silences.py for what is stored.
--include clock.lua

local silences_key, any_silences = prefix .. 'silences', nil

local function find_in(scope, made_ms)
  local after = '(' .. scope .. string.format('\t%015d~', math.min(made_ms, now))
  for _, member in ipairs(call('ZRANGE', silences_key, after, '(' .. scope .. '\t~', 'BYLEX')) do
    local ends, id = string.match(member, '\t(%d+)\t(%w+)$')
    if tonumber(ends) > now then return id end
    if tonumber(call('HGET', prefix .. 'silence_starts', id) or ends) <= made_ms then return id end
  end
end

-- The id of one that lasts now, or did when the attempt was made.
local function find_silence(destination, made_ms)
  if any_silences == nil then any_silences = call('EXISTS', silences_key) == 1 end
  if not any_silences then return nil end
  local tab = string.find(destination, '\t', 1, true)
  local tenant, id = string.sub(destination, 1, tab), string.sub(destination, tab + 1)
  return find_in(tenant .. '*', made_ms) or find_in(tenant .. '=' .. id, made_ms)
end
