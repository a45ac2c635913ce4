-- Acks, nacks and dead-letters. Safe to run again after a lost reply.
--include nodes/fence.lua
--include stream/messages.lua
--include ledger/records.lua
--include stream/queues.lua
--include stream/order.lua
--include stream/letters.lua
--include stream/receipts.lua

check_lease()
count_write()
local acked, parked, letters, queues, rejected, lines = args.acked_ids, {}, {}, {}, {}, {}
local any_relayed, waiting = call('EXISTS', relayed_key) == 1, nil
local ENTRY_OVERHEAD = 500 -- what Redis needs for a parked entry beside its body

-- Returns false if the retry was settled already.
local function end_retry(ticket) return call('SREM', taken_key(node), taken_member(ticket)) == 1 end

-- An event's record names its tenant, and no copy of the event would find it, so it goes at once.
local function is_of_event(key) return string.find(key, '-', 1, true) end

local function retire(key, record)
  if is_of_event(key) then return call('DEL', record_prefix .. key) end
  record.done = true
  save_record(key, record)
  if not record.letters then call('PEXPIRE', record_prefix .. key, args.dedup_ms) end
end

-- The letter is written before the ack, since an error in a script undoes nothing.
local function dead_letter(ticket, reason, replay, key, sinks)
  local id = ticket.message_id
  local message = call('XRANGE', stream, id, id)[1]
  acked[#acked + 1] = id
  if not message then return false end
  write_letter(as_map(message[2]).body or cjson.encode(message[2]), reason, replay, key, sinks)
  letters[#letters + 1] = {ticket = ticket, reason = reason}
  return true
end

local function merge(pass, record)
  record.sinks = record.sinks or {}
  for sink, progress in pairs(pass.sinks) do
    progress.reply = progress.reply or (record.sinks[sink] or {}).reply
    record.sinks[sink] = progress
  end
end

local function enqueue_owed(pass, record)
  for sink, progress in pairs(pass.sinks) do
    if progress.owed and not progress.given_up then
      local delay = pass.delays[sink]
      enqueue(sink, pass.key, record, progress.tries or 0, delay and math.ceil(delay * 1000))
      queues[sink] = true
    end
  end
end

-- Counts a source's entry that is about to be parked. Returns false if it is rejected instead.
local function make_room(id, pass, record)
  local relayed = any_relayed and call('HGET', relayed_key, id)
  if not relayed then return true end
  waiting = waiting or load_waiting()
  local size = string.match(relayed, '^%d+') + ENTRY_OVERHEAD
  if waiting.bytes + size > waiting.most then
    if pass.overflow == 'block' or not waiting.rejects then
      waiting.full = true
    elseif pass.overflow == 'reject' and not record.verdict then
      return false
    end
  end
  waiting.bytes, record.bytes = waiting.bytes + size, size
  return true
end

-- Its record stays as a dead letter's would, so a copy gets only what is still owed.
local function reject(id, key, record)
  acked[#acked + 1], rejected[#rejected + 1] = id, id
  record.id, record.rejected = nil, true
  save_record(key, record)
  if not record.letters then call('PEXPIRE', record_prefix .. key, args.dedup_ms) end
end

local function end_pass(pass)
  local id, is_retry = pass.ticket.message_id, pass.ticket.sink
  if is_retry and not end_retry(pass.ticket) then return end
  local record = load_record(pass.key)
  if not record then return hand_to(node, {id}) end -- Redis lost it. The entry starts over.
  if record.id ~= id or record.done or (record.parked and not is_retry) then return end
  merge(pass, record)
  if pass.overflow and not is_retry and not make_room(id, pass, record) then
    return reject(id, pass.key, record)
  end
  enqueue_owed(pass, record)
  lines[#lines + 1] = record.line

  local is_owed, reasons, sinks = false, {}, {}
  for sink, progress in pairs(record.sinks) do
    if progress.given_up then
      reasons[#reasons + 1], sinks[#sinks + 1] = progress.given_up, sink
    elseif progress.owed then
      is_owed = true
    end
  end
  if is_owed then
    if not record.parked then parked[#parked + 1] = id end
    record.parked = true
    return save_record(pass.key, record)
  end
  if record.bytes then
    waiting = waiting or load_waiting()
    waiting.bytes, record.bytes = waiting.bytes - record.bytes, nil
  end
  table.sort(reasons)
  local reason = table.concat(reasons, '; ')
  if #reasons == 0 then
    acked[#acked + 1] = id
  elseif record.event then
    local replay = {sink = sinks[1], event = record.event, subject = record.subject}
    dead_letter(pass.ticket, reason, replay, nil, sinks)
  elseif dead_letter(pass.ticket, reason, {at = record.at}, pass.key, sinks) then
    record.id, record.parked, record.letters = nil, nil, (record.letters or 0) + 1
    return save_record(pass.key, record)
  end
  retire(pass.key, record)
end

-- An acked entry's record just starts to expire, unless a dead letter may still need it.
local any_letters, ttl = call('XLEN', dead_stream) > 0, tostring(args.dedup_ms)
local must_look = any_letters or args.has_lines
local function expire(key)
  local text = must_look and call('GET', record_prefix .. key)
  if text and not is_plain(text) then
    local record = cjson.decode(text)
    lines[#lines + 1] = record.line
    retire(key, record)
  elseif key ~= '' then
    call('PEXPIRE', record_prefix .. key, ttl)
  end
end

local keys = args.acked_keys
for i = 1, #keys do expire(keys[i]) end
for _, ticket in ipairs(args.acked_retries) do
  if end_retry(ticket) then
    acked[#acked + 1] = ticket.message_id
    expire(ticket.key)
    if is_of_event(ticket.key) then retire(ticket.key) end
  end
end
for _, pass in ipairs(args.passes) do end_pass(pass) end

local own, others = read_groups()
for _, rejection in ipairs(args.rejections) do
  local id = rejection.message_id
  if own and #call('XPENDING', stream, group, id, id, 1) > 0 then
    dead_letter({message_id = id}, rejection.reason, {at = plain_record(id).at})
  end
end

for _, line in ipairs(lines) do
  for _, sink in ipairs(line.sinks) do move_up(sink, line.destination) end
end
for sink in pairs(queues) do call('SADD', queues_key, sink) end
if waiting then save_waiting(waiting) end
if any_relayed then
  give_receipts(rejected, 'reject')
  give_receipts(parked, 'ack')
  give_receipts(acked, 'ack')
end
hand_to(PARKED, parked)
in_slices(acked, function(...) call('XACK', stream, group, ...) end)

local removable = acked
if #others > 0 then
  removable = {}
  for _, id in ipairs(acked) do
    if finished_by(others, id) then
      removable[#removable + 1] = id
    else
      call('ZADD', kept_key, string.match(id, '^%d+'), id)
    end
  end
end
in_slices(removable, function(...) call('XDEL', stream, ...) end)
return {acked = #acked - #letters - #rejected, letters = letters, woken = woken}
