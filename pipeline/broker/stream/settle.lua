-- Acks, nacks and dead-letters. Safe to run again after a lost reply. Returns how many entries were
-- acked as done, and a row of ticket and reason for each new dead letter.
--include nodes/fence.lua
--include stream/messages.lua
--include ledger/records.lua
--include stream/queues.lua
--include stream/letters.lua

check_lease()
local acked, parked, letters, queues = {}, {}, {}, {}

-- Returns the message id, unless this is a retry that was settled already.
local function redeem(ticket)
  local space = string.find(ticket, ' ', 1, true)
  if not space then return ticket end
  return call('SREM', taken_key(node), ticket) == 1 and string.sub(ticket, 1, space - 1)
end

local function retire(key, record)
  record.done = true
  save_record(key, record)
  if not record.letters then call('PEXPIRE', record_prefix .. key, args.dedup_ttl) end
end

-- The letter is written before the ack, since an error in a script undoes nothing.
local function dead_letter(ticket, id, reason, replay, key)
  local message = call('XRANGE', stream, id, id)[1]
  acked[#acked + 1] = id
  if not message then return false end
  write_letter(as_map(message[2]).body or cjson.encode(message[2]), reason, replay, key)
  letters[#letters + 1] = {ticket, reason}
  return true
end

local function merge(id, pass, record)
  record.sinks = record.sinks or {}
  for sink, progress in pairs(pass.sinks) do
    progress.reply = progress.reply or (record.sinks[sink] or {}).reply
    record.sinks[sink] = progress
    if progress.owed and not progress.given_up then
      local delay = pass.delays[sink]
      enqueue(sink, id, pass.key, progress.tries or 0, delay and math.ceil(delay * 1000))
      queues[sink] = true
    end
  end
end

local function end_pass(pass)
  local id = redeem(pass.ticket)
  if not id then return end
  local record = load_record(pass.key)
  if not record then return hand_to(node, {id}) end -- Redis lost it. The entry starts over.
  if record.id ~= id or record.done or (record.parked and id == pass.ticket) then return end
  merge(id, pass, record)

  local waiting, reasons, owed_to = false, {}, nil
  for sink, progress in pairs(record.sinks) do
    if progress.given_up then
      reasons[#reasons + 1], owed_to = progress.given_up, sink
    elseif progress.owed then
      waiting = true
    end
  end
  if waiting then
    if not record.parked then parked[#parked + 1] = id end
    record.parked = true
    return save_record(pass.key, record)
  end
  table.sort(reasons)
  local reason = table.concat(reasons, '; ')
  if #reasons == 0 then
    acked[#acked + 1] = id
  elseif record.event then
    dead_letter(pass.ticket, id, reason, {sink = owed_to, event = record.event})
  elseif dead_letter(pass.ticket, id, reason, {at = record.at}, pass.key) then
    record.id, record.parked, record.letters = nil, nil, (record.letters or 0) + 1
    return save_record(pass.key, record)
  end
  retire(pass.key, record)
end

-- An acked entry's record just starts to expire, unless a dead letter may still need it.
local tickets, keys, ttl = args.tickets, args.keys, tostring(args.dedup_ttl)
local any_letters, count = call('XLEN', dead_stream) > 0, 0
for i = 1, #tickets do
  local id, key = redeem(tickets[i]), keys[i]
  if id then
    count = count + 1
    acked[count] = id
    local text = any_letters and call('GET', record_prefix .. key)
    if text and not is_plain(text) then
      retire(key, cjson.decode(text))
    elseif key ~= '' then
      call('PEXPIRE', record_prefix .. key, ttl)
    end
  end
end

for _, pass in ipairs(args.passes) do end_pass(pass) end

local own, others = read_groups()
for _, rejection in ipairs(args.rejections) do
  local id = rejection[1]
  if own and #call('XPENDING', stream, group, id, id, 1) > 0 then
    dead_letter(id, id, rejection[2], {at = plain_record(id).at})
  end
end

for sink in pairs(queues) do call('SADD', queues_key, sink) end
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
return {#acked - #letters, letters}
