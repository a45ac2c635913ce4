-- Whether a destination is silenced. See silences.py for the members of the set.
--include clock.lua

local silences_key = prefix .. 'silences'
local any_silences, silenced = nil, {}

local function lasts(scope)
  local from, to = '(' .. scope .. string.format('\t%015d~', now), '(' .. scope .. '\t~'
  return #call('ZRANGE', silences_key, from, to, 'BYLEX', 'LIMIT', 0, 1) > 0
end

local function is_silenced(destination)
  if any_silences == nil then any_silences = call('EXISTS', silences_key) == 1 end
  if any_silences and silenced[destination] == nil then
    local tab = string.find(destination, '\t', 1, true)
    local tenant, id = string.sub(destination, 1, tab), string.sub(destination, tab + 1)
    silenced[destination] = lasts(tenant .. '*') or lasts(tenant .. '=' .. id)
  end
  return silenced[destination]
end
