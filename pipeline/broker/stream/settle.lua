-- Acks, nacks and dead-letters.
--
-- A dead letter must lose its credentials, and cjson would change its numbers. So a pass that ends
-- in one is left as it is, until it comes again with the body to keep, in `args.letters`.
--include nodes/fence.lua
--include stream/messages.lua
--include ledger/records.lua
--include stream/queues.lua
--include stream/order.lua
--include stream/letters.lua
--include stream/receipts.lua
--include stream/waiting.lua

check_lease()
count_write()
local acked, parked, letters, queues, given_back, lines = args.acked_ids, {}, {}, {}, {}, {}
local any_relayed, prepared, unprepared = call('EXISTS', relayed_key) == 1, args.letters or {}, {}

-- Returns false if the retry was settled already.
local function end_retry(tag) return call('SREM', taken_key(node), taken_member(tag)) == 1 end

-- An event's record names its tenant, and no copy of the event would find it, so it goes at once.
local function is_of_event(key) return string.find(key, '-', 1, true) end

local function save_to_expire(key, record)
  save_record(key, record)
  if not record.letters then call('PEXPIRE', record_prefix .. key, args.dedup_ms) end
end

local function retire(key, record)
  if is_of_event(key) then return call('DEL', record_prefix .. key) end
  record.done = true
  save_to_expire(key, record)
end

-- To its source. The record stays as a dead letter's would, so a copy gets only what is still owed.
local function give_back(id, key, record)
  acked[#acked + 1], given_back[#given_back + 1] = id, id
  if not record then return end
  record.id, record.rejected = nil, true
  save_to_expire(key, record)
end

-- The letter is written before the ack, since an error in a script undoes nothing.
local function dead_letter(tag, reason, key, record, sinks)
  local id = tag.message_id
  if any_relayed and returnable_size(id) and not (has_room_for_letters() or record and record.verdict) then
    if not get_waiting().rejects then set_full(true) end
    return give_back(id, key, record)
  end
  acked[#acked + 1] = id
  if not prepared[id].body then return record and retire(key, record) end -- It was trimmed away.
  local body = body_at(prepared[id].body)
  letters[#letters + 1] = {tag = tag, reason = reason}
  if not record then return write_letter(body, reason, {at = plain_record(id).at}) end
  if record.event then
    write_letter(body, reason, {sink = sinks[1], event = record.event, subject = record.subject}, nil, sinks)
    return retire(key, record)
  end
  write_letter(body, reason, {at = record.at}, key, sinks)
  record.id, record.parked, record.letters = nil, nil, (record.letters or 0) + 1
  save_record(key, record)
end

-- Returns whether a sink is still owed anything, and the reasons and names of those that gave up.
local function merge(pass, record)
  record.sinks = record.sinks or {}
  for sink, progress in pairs(pass.sinks) do
    progress.reply = progress.reply or (record.sinks[sink] or {}).reply
    record.sinks[sink] = progress
  end
  local is_owed, reasons, sinks = false, {}, {}
  for sink, progress in pairs(record.sinks) do
    if progress.given_up then
      reasons[#reasons + 1], sinks[#sinks + 1] = progress.given_up, sink
    elseif progress.owed then
      is_owed = true
    end
  end
  table.sort(reasons)
  return is_owed, reasons, sinks
end

-- Counts a source's entry that is about to be parked. Returns false if it is rejected instead.
local function make_room(id, pass, record)
  local size = any_relayed and returnable_size(id)
  if not size then return true end
  local waiting, total = get_waiting(), waiting_total() + size + ENTRY_OVERHEAD
  if total > waiting.most then
    if pass.overflow == 'block' or not waiting.rejects then
      set_full(true)
    -- One failed send is little ground, but such entries may all end as dead letters.
    elseif (pass.overflow == 'reject' or total > 2 * waiting.most) and not record.verdict then
      return false
    end
  end
  record.bytes = size + ENTRY_OVERHEAD
  add_waiting('bytes', record.bytes)
  return true
end

local function park(pass, record)
  local id = pass.tag.message_id
  if not (record.parked or make_room(id, pass, record)) then return give_back(id, pass.key, record) end
  for sink, progress in pairs(pass.sinks) do
    if progress.owed and not progress.given_up then
      local delay = pass.delays[sink]
      enqueue(sink, pass.key, record, progress.tries or 0, delay and math.ceil(delay * 1000))
      queues[sink] = true
    end
  end
  if not record.parked then parked[#parked + 1] = id end
  record.parked = true
  save_record(pass.key, record)
end

local function end_pass(pass)
  local tag = pass.tag
  local id, is_retry = tag.message_id, tag.sink
  if is_retry and not end_retry(tag) then return end
  local record = load_record(pass.key)
  if not record then return hand_to(node, {id}) end -- Redis lost it. The entry starts over.
  if record.id ~= id or record.done or (record.parked and not is_retry) then return end
  local is_owed, reasons, sinks = merge(pass, record)
  if not (is_owed or #reasons == 0 or prepared[id]) then
    if is_retry then call('SADD', taken_key(node), taken_member(tag)) end
    return table.insert(unprepared, tag)
  end
  lines[#lines + 1] = record.line
  if is_owed then return park(pass, record) end
  if record.bytes then add_waiting('bytes', -record.bytes) end
  record.bytes = nil
  if #reasons > 0 then return dead_letter(tag, table.concat(reasons, '; '), pass.key, record, sinks) end
  acked[#acked + 1] = id
  retire(pass.key, record)
end

-- It may have a verdict all the same: from before it crashed a stage, or from another node.
local function end_rejection(rejection)
  local id = rejection.message_id
  if not consumer_of(id) then return end
  local key = prepared[id].key
  local record = key and load_record(key)
  if record and record.id ~= id then record = nil end
  lines[#lines + 1] = record and record.line
  dead_letter({message_id = id}, rejection.reason, key, record)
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
for _, tag in ipairs(args.acked_retries) do
  if end_retry(tag) then
    acked[#acked + 1] = tag.message_id
    expire(tag.key)
    if is_of_event(tag.key) then retire(tag.key) end
  end
end
for _, pass in ipairs(args.passes) do end_pass(pass) end
for _, rejection in ipairs(args.rejections) do end_rejection(rejection) end

for _, line in ipairs(lines) do
  for _, sink in ipairs(line.sinks) do move_up(sink, line.destination) end
end
for sink in pairs(queues) do call('SADD', queues_key, sink) end
if any_relayed then
  if #given_back > 0 then give_receipts(given_back, get_waiting().rejects and 'reject' or 'redo') end
  give_receipts(parked, 'ack')
  give_receipts(acked, 'ack')
end
hand_to(PARKED, parked)
in_slices(acked, function(...) call('XACK', stream, group, ...) end)

local _, others = read_groups()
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
return {acked = #acked - #letters - #given_back, letters = letters, woken = woken, unprepared = unprepared}
