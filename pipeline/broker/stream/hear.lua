-- A source's receipts. Each stays until it has been `heard`, so a lost reply loses none.
--include stream/messages.lua
--include stream/receipts.lua

in_slices(args.heard, function(...) call('HDEL', receipts_key(node), ...) end)
local receipts, lost = as_map(call('HGETALL', receipts_key(node))), {}
-- A write, since WAIT covers only what came before its own connection's latest.
if args.awaits_replicas and next(receipts) then call('PEXPIRE', receipts_key(node), RECEIPTS_TTL) end
for _, id in ipairs(args.audited) do
  local is_awaited = call('HEXISTS', relayed_key, id) == 1
  if not (receipts[id] or (is_awaited and #call('XRANGE', stream, id, id) > 0)) then
    call('HDEL', relayed_key, id)
    lost[#lost + 1] = id
  end
end

local waiting = load_waiting()
if waiting.most ~= tonumber(args.most) or waiting.rejects ~= args.rejects then
  call('HSET', waiting_key, 'most', args.most, 'rejects', args.rejects and 1 or 0)
end
if args.replicas and args.replicas ~= waiting.replicas then
  call('HSET', waiting_key, 'replicas', args.replicas)
end
-- Entries that vanish are not subtracted, so the count starts again whenever none are parked.
local any_parked = waiting.bytes > 0 and read_groups()
  and #call('XPENDING', stream, group, '-', '+', 1, PARKED) > 0
local bytes = any_parked and waiting.bytes or 0
local full = waiting.full and bytes > args.most * 0.9
if bytes ~= waiting.bytes or full ~= waiting.full then save_waiting({bytes = bytes, full = full}) end
return {receipts = receipts, lost = lost, waiting_bytes = bytes, is_full = full,
  replicas = waiting.replicas}
