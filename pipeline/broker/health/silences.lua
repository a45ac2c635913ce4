-- Changes the silences, and finds the one that covers a failure. silences.py says how they are stored.
local clock = require('broker.clock')
local context = require('broker.context')

local silences = {}

local key = context.prefix .. 'silences'
local starts_key = context.prefix .. 'silence_starts'

local function find_in(scope, attempt_ms)
  local ending_later = '(' .. scope .. string.format('\t%015d~', math.min(attempt_ms, clock.now_ms))
  for _, member in ipairs(redis.call('ZRANGE', key, ending_later, '(' .. scope .. '\t~', 'BYLEX')) do
    local end_ms, id = string.match(member, '\t(%d+)\t(%w+)$')
    if tonumber(end_ms) > clock.now_ms then return id end
    if tonumber(redis.call('HGET', starts_key, id) or end_ms) <= attempt_ms then return id end
  end
end

-- `Change` in silences.py names the fields.
function silences.apply(change)
  for id, start_ms in pairs(change.starts or {}) do redis.call('HSET', starts_key, id, start_ms) end
  for _, member in ipairs(change.added or {}) do redis.call('ZADD', key, 0, member) end
  for _, member in ipairs(change.removed or {}) do redis.call('ZREM', key, member) end
  for _, id in ipairs(change.forgotten_ids or {}) do redis.call('HDEL', starts_key, id) end
end

local has_any

-- Returns the id of a silence that is active now, or that was when the attempt was made.
function silences.find(destination, attempt_ms)
  if has_any == nil then has_any = redis.call('EXISTS', key) == 1 end
  if not has_any then return nil end
  local tenant_and_tab, id = string.match(destination, '^([^\t]*\t)(.*)')
  return find_in('\tall', attempt_ms)
    or find_in(tenant_and_tab .. '*', attempt_ms)
    or find_in(tenant_and_tab .. '=' .. id, attempt_ms)
end

return silences
