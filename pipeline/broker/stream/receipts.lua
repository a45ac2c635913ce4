-- How a source hears what became of its working copies, whichever node settles them.

-- By message id, its size and the node whose source awaits a receipt.
local relayed_key = prefix .. 'relayed'
local function receipts_key(owner) return prefix .. 'receipts:' .. owner end
-- The `bytes` of relayed entries that are parked, their bound, and what happens past it. Also
-- how many `replicas` a source awaits.
local waiting_key = prefix .. 'waiting'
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

local function load_waiting()
  local found = as_map(call('HGETALL', waiting_key))
  return {bytes = tonumber(found.bytes or 0), most = tonumber(found.most or 0),
    rejects = found.rejects == '1', full = found.full == '1', replicas = tonumber(found.replicas or 0)}
end

local function save_waiting(waiting)
  call('HSET', waiting_key, 'bytes', string.format('%d', math.max(0, waiting.bytes)),
    'full', waiting.full and 1 or 0)
end
