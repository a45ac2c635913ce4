-- Takes a sink's parked entries that are due, least tried first. A probe is the newest of the least
-- tried.
--include nodes/fence.lua
--include stream/messages.lua
--include ledger/records.lua
--include stream/queues.lua

check_lease()
local sink, wanted = args.sink, args.wanted
local due, ready = due_key(sink), ready_key(sink)

local due_by = args.ignore_backoff and '+inf' or now
local promoted = call('ZRANGE', due, '-inf', due_by, 'BYSCORE', 'LIMIT', 0, 2000)
for _, member in ipairs(promoted) do
  call('ZADD', ready, string.match(member, '^(%d+) (.*)$'))
end
in_slices(promoted, function(...) call('ZREM', due, ...) end)

local members = call('ZRANGE', ready, 0, wanted.count - 1)
if wanted.probe and members[1] then
  local fewest = call('ZSCORE', ready, members[1])
  members = call('ZRANGE', ready, fewest, fewest, 'BYSCORE', 'REV', 'LIMIT', 0, 1)
end

local reply, bodies = {rows = {}, trimmed = {}}, {}
local used, taken, size = {}, {}, 0
for _, member in ipairs(members) do
  if size >= wanted.bytes then break end
  used[#used + 1] = member
  local id, key = string.match(member, '^(%S+) (%S+)$')
  local record = load_record(key)
  local progress = record and record.id == id and record.sinks and record.sinks[sink]
  if progress and progress.owed then
    local fields = message_fields(id)
    local ticket = {message_id = id, key = key, sink = sink, serial = args.serial}
    taken[#taken + 1] = taken_member(ticket)
    if fields then
      reply.rows[#bodies + 1], bodies[#bodies + 1] = {ticket = ticket, record = record}, fields.body
      size = size + #fields.body
    else
      table.insert(reply.trimmed, ticket)
    end
  elseif not (record and record.id == id and record.parked) then
    hand_to(node, {id}) -- Its record was lost. If it is still pending, it starts over.
  end
end
in_slices(used, function(...) call('ZREM', ready, ...) end)
in_slices(taken, function(...) call('SADD', taken_key(node), ...) end)

local soonest = call('EXISTS', ready) == 1 and now or call('ZRANGE', due, 0, 0, 'WITHSCORES')[2]
if soonest then reply.next_due_ms = math.max(0, soonest - now) else call('SREM', queues_key, sink) end
return reply, bodies
