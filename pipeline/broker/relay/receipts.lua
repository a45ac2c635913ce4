-- Tells a source what became of the messages that it relayed, whichever node settles them.
local context = require('broker.context')
local lists = require('broker.lists')

local receipts = {}

-- By message id, this hash has the message's size and the node whose source awaits its receipt.
-- The size is 0 if the source has acked the message early, so that it can no longer be rejected.
local relayed_key = context.prefix .. 'relayed'
local function receipts_key(node) return context.prefix .. 'receipts:' .. node end

-- A source may never come back for its receipts.
local TTL_MS = 3600 * 1000

function receipts.await(ids, bodies)
  local fields = {}
  for i = 1, #ids do
    fields[2 * i - 1] = ids[i]
    fields[2 * i] = #bodies[i] .. ' ' .. context.node
  end
  lists.call_with('HSET', relayed_key, fields)
end

function receipts.any_awaited() return redis.call('EXISTS', relayed_key) == 1 end

function receipts.is_awaited(id) return redis.call('HEXISTS', relayed_key, id) == 1 end

function receipts.stop_awaiting(id) redis.call('HDEL', relayed_key, id) end

function receipts.note_acked_early(id) redis.call('HSET', relayed_key, id, '0 ' .. context.node) end

-- Returns the message's size if the source's broker still has the original, and otherwise nil.
function receipts.returnable_size(id)
  local size = tonumber(string.match(redis.call('HGET', relayed_key, id) or '0', '^%d+'))
  return size > 0 and size or nil
end

-- Gives one receipt for each of these messages that a source awaits, and skips the others.
function receipts.give(ids, receipt)
  local fields_by_node = {}
  local given_ids = {}
  lists.in_slices(ids, function(...)
    local slice = {...}
    for i, text in ipairs(redis.call('HMGET', relayed_key, ...)) do
      if text then
        local node = string.match(text, ' (.*)')
        local fields = fields_by_node[node] or {}
        fields_by_node[node] = fields
        fields[#fields + 1] = slice[i]
        fields[#fields + 1] = receipt
        given_ids[#given_ids + 1] = slice[i]
      end
    end
  end)
  for node, fields in pairs(fields_by_node) do
    lists.call_with('HSET', receipts_key(node), fields)
    redis.call('PEXPIRE', receipts_key(node), TTL_MS)
  end
  lists.call_with('HDEL', relayed_key, given_ids)
end

-- Deletes the receipts that this node's source has handled, and returns the others by message id.
function receipts.collect(handled_ids)
  lists.call_with('HDEL', receipts_key(context.node), handled_ids)
  return lists.as_map(redis.call('HGETALL', receipts_key(context.node)))
end

return receipts
