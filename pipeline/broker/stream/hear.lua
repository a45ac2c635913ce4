-- A source's receipts. Each stays until it has been `heard`, so a lost reply loses none.
--include caller.lua
--include stream/messages.lua
--include stream/receipts.lua
--include stream/waiting.lua

check_writes()
in_slices(args.heard, function(...) call('HDEL', receipts_key(node), ...) end)
local receipts, lost, kept = as_map(call('HGETALL', receipts_key(node))), {}, {}

local function is_on_its_way(id)
  return call('HEXISTS', relayed_key, id) == 1 and #call('XRANGE', stream, id, id) > 0
end

for _, id in ipairs(args.audited) do
  if not (receipts[id] or is_on_its_way(id)) then
    call('HDEL', relayed_key, id)
    lost[#lost + 1] = id
  end
end
for _, id in ipairs(args.overdue) do
  if is_on_its_way(id) then
    call('HSET', relayed_key, id, '0 ' .. node)
    kept[#kept + 1] = id
  end
end
-- WAIT covers only what came before its own connection's latest write.
if next(receipts) or #kept > 0 then count_write() end

local waiting = get_waiting()
if waiting.most ~= tonumber(args.most) or waiting.rejects ~= args.rejects then
  waiting.most, waiting.rejects = tonumber(args.most), args.rejects
  call('HSET', waiting_key, 'most', args.most, 'rejects', args.rejects and 1 or 0)
  set_full(false) -- The next entry that does not fit decides anew.
end
-- What someone else removes is not subtracted, so each count starts again whenever none is left.
local own = (waiting.bytes > 0 or args.last_overdue) and read_groups()
if waiting.bytes > 0 and not (own and #call('XPENDING', stream, group, '-', '+', 1, PARKED) > 0) then
  add_waiting('bytes', -waiting.bytes)
end
if waiting.dead > 0 and call('XLEN', dead_stream) == 0 then add_waiting('dead', -waiting.dead) end
if waiting_total() <= waiting.most * 0.9 then set_full(false) end

local unread = args.last_overdue and own
  and call('XRANGE', stream, '(' .. own['last-delivered-id'], args.last_overdue, 'COUNT', 1)[1]
return {receipts = receipts, lost = lost, kept = kept, waiting_bytes = waiting_total(),
  dead_bytes = waiting.dead, is_full = waiting.full, has_unread = unread and true or false}
