-- How a source hears what became of its working copies, whichever node settles them.

-- By message id, its size and the node whose source awaits a receipt. The size is 0 once the
-- source has acked the message, which can then no longer be given back.
local relayed_key = prefix .. 'relayed'
local function receipts_key(owner) return prefix .. 'receipts:' .. owner end
local RECEIPTS_TTL = 3600 * 1000 -- for a source that never comes back

-- Ids that no source awaits are skipped.
local function give_receipts(ids, receipt)
  local by_owner, given = {}, {}
  in_slices(ids, function(...)
    local part = {...}
    for i, text in ipairs(call('HMGET', relayed_key, ...)) do
      if text then
        local owner = string.match(text, ' (.*)')
        local list = by_owner[owner] or {}
        by_owner[owner], given[#given + 1] = list, part[i]
        list[#list + 1] = part[i]
        list[#list + 1] = receipt
      end
    end
  end)
  for owner, list in pairs(by_owner) do
    in_slices(list, function(...) call('HSET', receipts_key(owner), ...) end)
    call('PEXPIRE', receipts_key(owner), RECEIPTS_TTL)
  end
  in_slices(given, function(...) call('HDEL', relayed_key, ...) end)
end

-- The size of a working copy whose message its broker still has; otherwise nil.
local function returnable_size(id)
  local size = tonumber(string.match(call('HGET', relayed_key, id) or '0', '^%d+'))
  return size > 0 and size or nil
end
