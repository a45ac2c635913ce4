-- Notices that Redis has lost writes, or that the caller has lost a reply. See caller.py.

local caller = cjson.decode(ARGV[5])
local function writes_key(owner) return prefix .. 'writes:' .. owner end
local function replies_key(owner) return prefix .. 'replies:' .. owner end
-- A source or an intake may write after its node has left, and then nothing else removes these.
local CALLER_TTL = 86400 * 1000

local function check_writes()
  local counts = as_map(call('HGETALL', writes_key(node)))
  for process, confirmed in pairs(caller.confirmed) do
    if tonumber(counts[process] or 0) < confirmed then error({err = 'LOSTWRITES a count has gone back'}) end
  end
end

-- Call it for a write that the node goes on to act on.
local function count_write()
  write_count = (call('HGET', writes_key(node), caller.name) or 0) + 1
  call('HSET', writes_key(node), caller.name, string.format('%d', write_count))
  call('PEXPIRE', writes_key(node), CALLER_TTL)
end

-- Runs `step`, unless this call repeats the one before. That gets the same reply.
local function answer_once(step)
  if caller.token == '' then return answer(step()) end
  local field = caller.name .. ' ' .. caller.script
  local kept = call('HGET', replies_key(node), field) or ''
  if string.sub(kept, 1, #caller.token) == caller.token then
    local count = tonumber(call('HGET', writes_key(node), caller.name) or 0)
    return {string.sub(kept, #caller.token + 1), {}, count}
  end
  local answered = answer(step())
  call('HSET', replies_key(node), field, caller.token .. answered[1])
  call('PEXPIRE', replies_key(node), CALLER_TTL)
  return answered
end
