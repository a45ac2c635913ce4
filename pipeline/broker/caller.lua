-- Notices when Redis has lost the caller's writes, or the caller has lost a reply. See caller.py.
local context = require('broker.context')
local lists = require('broker.lists')

local caller = {}

-- A source or an intake may write after its node has left, and then only this TTL cleans up.
local TTL_MS = 86400 * 1000

local function writes_key(node) return context.prefix .. 'writes:' .. node end
local function replies_key(node) return context.prefix .. 'replies:' .. node end

local new_write_count = 0

-- Fails the script if Redis lacks a write that it once confirmed to this node.
function caller.check_writes()
  local counts = lists.as_map(redis.call('HGETALL', writes_key(context.node)))
  for process, confirmed in pairs(context.confirmed_writes) do
    if tonumber(counts[process] or 0) < confirmed then
      error({err = 'LOSTWRITES a count has gone back'})
    end
  end
end

function caller.stored_write_count()
  return tonumber(redis.call('HGET', writes_key(context.node), context.process) or 0)
end

-- A count starts at the time in µs. So it is above any count of the node's earlier runs, which a
-- replica that lags may still have.
local function first_count()
  local clock = require('broker.clock')
  return clock.seconds * 1e6 + clock.microseconds
end

-- A script calls this when the node will go on to act on what the script wrote.
function caller.count_write()
  local stored = caller.stored_write_count()
  new_write_count = stored > 0 and stored + 1 or first_count()
  redis.call('HSET', writes_key(context.node), context.process, string.format('%d', new_write_count))
  caller.extend_ttl()
end

-- Returns 0 unless this script has called `count_write`.
function caller.new_write_count() return new_write_count end

function caller.extend_ttl() redis.call('PEXPIRE', writes_key(context.node), TTL_MS) end

local function reply_field() return context.process .. ' ' .. context.script end

-- Returns the earlier reply if this call repeats the caller's last one.
function caller.find_lost_reply()
  local token = context.token
  if not token then return nil end
  local kept = redis.call('HGET', replies_key(context.node), reply_field()) or ''
  return string.sub(kept, 1, #token) == token and string.sub(kept, #token + 1) or nil
end

function caller.keep_reply(encoded)
  if not context.token then return end
  redis.call('HSET', replies_key(context.node), reply_field(), context.token .. encoded)
  redis.call('PEXPIRE', replies_key(context.node), TTL_MS)
end

function caller.delete_replies(node) redis.call('DEL', replies_key(node)) end

function caller.delete_all(node) redis.call('DEL', writes_key(node), replies_key(node)) end

return caller
