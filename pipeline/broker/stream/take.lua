-- Takes a sink's parked entries that are due: alerts first, and the least tried first. A probe is
-- the newest of the least tried, and an alert only if no other entry is as good.
--include clock.lua
--include nodes/fence.lua
--include stream/messages.lua
--include ledger/records.lua
--include stream/queues.lua
--include stream/order.lua
--include ledger/replayed.lua

check_lease()
local sink, wanted = args.sink, args.wanted
local due, ready = due_key(sink), ready_key(sink)

local due_by = args.ignore_backoff and '+inf' or now
local promoted = call('ZRANGE', due, '-inf', due_by, 'BYSCORE', 'LIMIT', 0, 2000)
for _, member in ipairs(promoted) do
  local tries, id, key = string.match(member, '^(%d+) (%S+) (%S+)$')
  call('ZADD', ready, ready_score(load_record(key), tries), id .. ' ' .. key)
end
in_slices(promoted, function(...) call('ZREM', due, ...) end)

local function lowest_score(from, to)
  return call('ZRANGE', ready, from, to, 'BYSCORE', 'LIMIT', 0, 1, 'WITHSCORES')[2]
end

local members
if wanted.probe then
  local urgent, usual = lowest_score('-inf', '(0'), lowest_score(0, '+inf')
  local score = usual and not (urgent and urgent + URGENT < usual + 0) and usual or urgent or 0
  members = call('ZRANGE', ready, score, score, 'BYSCORE', 'REV', 'LIMIT', 0, 1)
else
  local to = wanted.only_urgent and '(0' or '+inf'
  members = call('ZRANGE', ready, '-inf', to, 'BYSCORE', 'LIMIT', 0, wanted.count)
end

local reply, bodies = {rows = {}, trimmed = {}}, {}
local used, taken, size = {}, {}, 0
for _, member in ipairs(members) do
  if size >= wanted.bytes then break end
  used[#used + 1] = member
  local id, key = string.match(member, '^(%S+) (%S+)$')
  local record = load_record(key)
  local progress = record and record.id == id and record.sinks and record.sinks[sink]
  local is_early = progress and record.line and owes_alerts(progress) and not args.ignore_backoff
    and must_wait(sink, key, record.line)
  if is_early then
    enqueue(sink, key, record, progress.tries or 0, LOOK_AGAIN)
  elseif progress and progress.owed then
    local fields = message_fields(id)
    local tag = {message_id = id, key = key, sink = sink, serial = args.serial}
    taken[#taken + 1] = taken_member(tag)
    if fields then
      if record.replayed then note_if_open(record) end
      reply.rows[#bodies + 1], bodies[#bodies + 1] = {tag = tag, record = record}, fields.body
      size = size + #fields.body
    else
      table.insert(reply.trimmed, tag)
    end
  elseif not (record and record.id == id and record.parked) then
    hand_to(node, {id}) -- Its record was lost. If it is still pending, it starts over.
  end
end
in_slices(used, function(...) call('ZREM', ready, ...) end)
in_slices(taken, function(...) call('SADD', taken_key(node), ...) end)
if #taken > 0 then count_write() end

local soonest = call('EXISTS', ready) == 1 and now or call('ZRANGE', due, 0, 0, 'WITHSCORES')[2]
if soonest then reply.next_due_ms = math.max(0, soonest - now) else call('SREM', queues_key, sink) end
return reply, bodies
