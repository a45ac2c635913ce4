-- Converts between Redis's flat lists and Lua's tables.

local lists = {}

-- Lua's unpack fails near 8,000 values. The size is even, so that a name stays with its value.
local SLICE = 2000

-- Calls `apply` with the items as its arguments, a slice at a time.
function lists.in_slices(list, apply)
  for first = 1, #list, SLICE do
    apply(unpack(list, first, math.min(first + SLICE - 1, #list)))
  end
end

-- Runs a command, such as HDEL, that takes a key and then any number of items.
function lists.call_with(command, key, list)
  lists.in_slices(list, function(...) redis.call(command, key, ...) end)
end

-- Turns {name, value, name, value} into a table by name.
function lists.as_map(list)
  local map = {}
  for i = 1, #list, 2 do map[list[i]] = list[i + 1] end
  return map
end

-- Returns the highest score in a sorted set, or 0 if the set is empty.
function lists.highest_score(key)
  return tonumber(redis.call('ZRANGE', key, -1, -1, 'WITHSCORES')[2] or 0)
end

return lists
