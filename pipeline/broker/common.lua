-- The head of every script: its arguments, and helpers. What a script takes and returns is
-- declared beside it, in Python; see script.py.

local stream, dead_stream = KEYS[1], KEYS[2]
local prefix, group, node = ARGV[1], ARGV[2], ARGV[3]
local args = cjson.decode(ARGV[4])
local call, type = redis.call, type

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

-- The bodies that came beside the arguments.
local body_count = #ARGV - 5
local function body_at(index) return ARGV[5 + index] end

local write_count = 0 -- It stays 0 unless the script counts its write; see caller.lua.

-- Encodes what a script returned. cjson would write an empty list as an object, so it is left out.
local function answer(reply, bodies)
  for name, value in pairs(reply or {}) do
    if type(value) == 'table' and next(value) == nil then reply[name] = nil end
  end
  return {cjson.encode(reply or {}), bodies or {}, write_count}
end
