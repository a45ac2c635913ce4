-- The head of every script: its arguments, the time, and helpers.

local stream, dead_stream = KEYS[1], KEYS[2]
local prefix, group, node = ARGV[1], ARGV[2], ARGV[3]
local args = cjson.decode(ARGV[4])
local call = redis.call

local clock = call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

-- Calls `apply` on slices of a list, since unpack fails near 8,000 values. The size is even, so
-- that pairs stay together.
local function in_slices(list, apply)
  for first = 1, #list, 2000 do
    apply(unpack(list, first, math.min(first + 1999, #list)))
  end
end

local function as_map(pairs_list)
  local map = {}
  for i = 1, #pairs_list, 2 do map[pairs_list[i]] = pairs_list[i + 1] end
  return map
end
