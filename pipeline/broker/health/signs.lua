-- Keeps the newest signs, from which a widespread failure is noticed.
--
-- A sign is a tenant's latest attempt, as its `source`, its time in `ms`, and whether it `has_failed`.
-- The source is the tenant, or the destination if there is no tenant. Only the 40 newest of the last
-- ten minutes are kept, oldest first.
local signs = {RECENT_MS = 10 * 60 * 1000}

local MAX_COUNT = 40

local remove = table.remove

function signs.source_of(destination) return string.match(destination, '^[^\t]+') or destination end

-- Takes the stored list, which it changes in place. Returns `add`, and `count_failed`.
function signs.open(list)
  local by_source = {}
  local failed = 0
  for _, sign in ipairs(list) do
    by_source[sign.source] = sign
    if sign.has_failed then failed = failed + 1 end
  end

  local function drop(index)
    local sign = remove(list, index)
    by_source[sign.source] = nil
    if sign.has_failed then failed = failed - 1 end
  end

  local function add(source, ms, has_failed)
    local earlier = by_source[source]
    local index = #list
    if earlier then
      if ms < earlier.ms then return end
      while list[index] ~= earlier do index = index - 1 end
      drop(index)
      index = #list
    end
    while index > 0 and list[index].ms > ms do index = index - 1 end
    local sign = {source = source, ms = ms, has_failed = has_failed}
    table.insert(list, index + 1, sign)
    by_source[source] = sign
    if has_failed then failed = failed + 1 end

    local oldest_ms = list[#list].ms - signs.RECENT_MS
    while #list > MAX_COUNT or list[1].ms < oldest_ms do drop(1) end
  end

  return {add = add, count_failed = function() return failed end}
end

return signs
