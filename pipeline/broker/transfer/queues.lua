-- Keeps this stream's queues of rows for other streams. apply.lua lists the kinds of row.
local context = require('broker.context')

local transfers = {
  MAIN = -1,
  -- By target, this hash has the page that is under way, as its token and the id of its last row.
  pages_key = context.prefix .. 'transfer_pages',
}

local targets_key = context.prefix .. 'transfer_targets'

function transfers.key(target) return context.prefix .. 'transfers:' .. target end

local listed_targets = {}

-- `data` is a table, or JSON text.
function transfers.add(target, kind, data, body)
  local text = type(data) == 'table' and cjson.encode(data) or data
  redis.call('XADD', transfers.key(target), '*', 'kind', kind, 'data', text, 'body', body or '')
  if not listed_targets[target] then redis.call('SADD', targets_key, target) end
  listed_targets[target] = true
end

-- In a partition, adds a row for the main stream and returns true. The main stream must act by itself.
function transfers.leave_to_main(kind, data, body)
  if context.partition then transfers.add(transfers.MAIN, kind, data, body) end
  return context.partition ~= nil
end

function transfers.delete(target)
  redis.call('DEL', transfers.key(target))
  redis.call('SREM', targets_key, target)
end

function transfers.lengths()
  local lengths = {}
  for _, target in ipairs(redis.call('SMEMBERS', targets_key)) do
    lengths[target] = redis.call('XLEN', transfers.key(target))
  end
  return lengths
end

return transfers
