-- Keeps the newest signs, from which a widespread failure is noticed.
--
-- A sign is a tenant's latest attempt, as its `source`, its time in `ms`, and whether it `has_failed`.
-- The source is the tenant, or the destination if there is no tenant. Only the 40 newest of the last
-- ten minutes are kept, oldest first.
--
-- With several partitions, a sign also has its `partition`. Each sends only a sample, so no one of them
-- may have more than half of the signs.
local signs = {RECENT_MS = 10 * 60 * 1000}

local MAX_COUNT = 40

local remove = table.remove

function signs.source_of(destination) return string.match(destination, '^[^\t]+') or destination end

-- Takes the stored list, which it changes in place. Returns `add`, and `count_failed`.
function signs.open(list)
  local by_source = {}
  local failed = 0
  local counts_by_partition = {}
  for _, sign in ipairs(list) do
    by_source[sign.source] = sign
    if sign.has_failed then failed = failed + 1 end
    if sign.partition then counts_by_partition[sign.partition] = (counts_by_partition[sign.partition] or 0) + 1 end
  end

  local function drop(index)
    local sign = remove(list, index)
    by_source[sign.source] = nil
    if sign.has_failed then failed = failed - 1 end
    if sign.partition then counts_by_partition[sign.partition] = counts_by_partition[sign.partition] - 1 end
  end

  local function limit_share_of(partition)
    counts_by_partition[partition] = (counts_by_partition[partition] or 0) + 1
    if counts_by_partition[partition] <= MAX_COUNT / 2 then return end
    local index = 1
    while list[index].partition ~= partition do index = index + 1 end
    drop(index)
  end

  local function add(source, ms, has_failed, partition)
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
    if partition then
      sign.partition = partition
      limit_share_of(partition)
    end

    local oldest_ms = list[#list].ms - signs.RECENT_MS
    while #list > MAX_COUNT or list[1].ms < oldest_ms do drop(1) end
  end

  return {add = add, count_failed = function() return failed end}
end

return signs
