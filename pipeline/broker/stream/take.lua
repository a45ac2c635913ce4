-- Takes a sink's parked entries that are due, least tried first. A probe is the newest of the least
-- tried; `all` ignores backoffs. Returns the ms until more are due, or -1, and rows of ticket,
-- record and body. A row with no body was trimmed from the stream.
--include nodes/fence.lua
--include stream/messages.lua
--include ledger/records.lua
--include stream/queues.lua

check_lease()
local sink = args.sink
local due, ready = due_key(sink), ready_key(sink)

local promoted = call('ZRANGE', due, '-inf', args.all and '+inf' or now, 'BYSCORE', 'LIMIT', 0, 2000)
for _, member in ipairs(promoted) do
  call('ZADD', ready, string.match(member, '^(%d+) (.*)$'))
end
in_slices(promoted, function(...) call('ZREM', due, ...) end)

local members = call('ZRANGE', ready, 0, args.count - 1)
if args.probe and members[1] then
  local fewest = call('ZSCORE', ready, members[1])
  members = call('ZRANGE', ready, fewest, fewest, 'BYSCORE', 'REV', 'LIMIT', 0, 1)
end

local rows, used, tickets, size = {}, {}, {}, 0
for _, member in ipairs(members) do
  if size >= args.bytes then break end
  used[#used + 1] = member
  local id, key = string.match(member, '^(%S+) (%S+)$')
  local text = call('GET', record_prefix .. key)
  local record = decode_record(text)
  local progress = record and record.id == id and record.sinks and record.sinks[sink]
  if progress and progress.owed then
    local fields = message_fields(id)
    local ticket = member .. ' ' .. args.serial .. ' ' .. sink
    tickets[#tickets + 1] = ticket
    rows[#rows + 1] = {ticket, text, fields and fields.body or false}
    size = size + (fields and #fields.body or 0)
  elseif not (record and record.id == id and record.parked) then
    hand_to(node, {id}) -- Its record was lost. If it is still pending, it starts over.
  end
end
in_slices(used, function(...) call('ZREM', ready, ...) end)
in_slices(tickets, function(...) call('SADD', taken_key(node), ...) end)

if call('EXISTS', ready) == 1 then return {0, rows} end
local soonest = call('ZRANGE', due, 0, 0, 'WITHSCORES')[2]
if not soonest then call('SREM', queues_key, sink) end
return {soonest and math.max(0, soonest - now) or -1, rows}
