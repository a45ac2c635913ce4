-- Acks, parks and dead-letters entries.
--
-- A dead letter must not keep the destination's credentials, and cjson would change the body's
-- numbers. So dead-lettering takes two calls. The first changes nothing, and names the entry in
-- `needs_body`. The caller strips the body, and calls again with it in `args.dead_letters`.
local bound = require('broker.relay.bound')
local caller = require('broker.caller')
local context = require('broker.context')
local dead_letters = require('broker.stream.dead_letters')
local fifo = require('broker.parking.fifo')
local leases = require('broker.nodes.leases')
local messages = require('broker.stream.messages')
local queues = require('broker.parking.queues')
local receipts = require('broker.relay.receipts')
local records = require('broker.records')

local function append(list, item) list[#list + 1] = item end

-- Each function below takes `work`, which gathers what is then done for all the entries at once.
local function new_work(args, bodies)
  return {
    dedup_ms = tostring(args.dedup_ms),
    prepared = args.dead_letters or {},
    bodies = bodies,
    any_relayed = receipts.any_awaited(),
    acked_ids = args.acked_ids or {},
    parked_ids = {},
    returned_ids = {},
    fifos = {},
    dead_letters = {},
    needs_body = {},
  }
end

-- A replayed event's key is 'e' and its message id. An entry's is a hash, which has no hyphen.
local function is_key_of_event(key) return string.find(key, '-', 1, true) end

-- The record expires after `dedup_ttl`, unless a dead letter still needs it for a replay.
local function save_to_expire(work, key, record)
  records.save(key, record)
  if not record.letters then records.expire(key, work.dedup_ms) end
end

local function finish_record(work, key, record)
  -- Only an entry's record is kept, to catch copies. That of a replayed event is deleted at once.
  if is_key_of_event(key) then return records.delete(key) end
  record.done = true
  save_to_expire(work, key, record)
end

-- Hands a message back to its source. The record stays, so that if the message comes again, only
-- the sinks that have yet to accept it get it.
local function return_to_source(work, id, key, record)
  append(work.acked_ids, id)
  append(work.returned_ids, id)
  if not record then return end
  record.id = nil
  record.rejected = true
  save_to_expire(work, key, record)
end

-- `dead_letter` has the delivery `tag`, the `reason`, and the `sinks` that gave up. It is written
-- before the ack, since an error in a script undoes nothing.
local function write_dead_letter(work, dead_letter, key, record)
  local id = dead_letter.tag.message_id
  local has_alert = record and record.verdict
  if work.any_relayed and receipts.returnable_size(id) and not (has_alert or bound.has_room()) then
    if not bound.can_reject() then bound.set_full(true) end
    return return_to_source(work, id, key, record)
  end

  append(work.acked_ids, id)
  local body_number = work.prepared[id].body_number
  if not body_number then return record and finish_record(work, key, record) end -- It was trimmed.
  append(work.dead_letters, {tag = dead_letter.tag, reason = dead_letter.reason})
  if not record then
    dead_letter.replay = {at = records.new(id).at}
  elseif record.event then
    local sink = dead_letter.sinks[1]
    dead_letter.replay = {sink = sink, event = record.event, subject = record.subject}
  else
    dead_letter.replay = {at = record.at}
    dead_letter.key = key
  end
  dead_letters.write(dead_letter, work.bodies[body_number])

  if not record then return end
  if record.event then return finish_record(work, key, record) end
  record.id = nil
  record.parked = nil
  record.letters = (record.letters or 0) + 1
  dead_letters.note_kept(key, true)
  records.save(key, record)
end

local function park(work, update, record)
  local id = update.tag.message_id
  if not record.parked then
    if work.any_relayed and not bound.admit(receipts.returnable_size(id), update.when_full, record) then
      return return_to_source(work, id, update.key, record)
    end
    append(work.parked_ids, id)
  end
  queues.park(update.key, record, update.sinks, update.delays)
end

local function merge_progress(record, update)
  record.sinks = record.sinks or {}
  for sink, progress in pairs(update.sinks) do
    progress.reply = progress.reply or (record.sinks[sink] or {}).reply
    record.sinks[sink] = progress
  end
end

-- Returns whether any sink will try again, and the dead letter that is due if none will.
local function sum_up(record, tag)
  local will_retry = false
  local reasons = {}
  local sinks = {}
  for sink, progress in pairs(record.sinks) do
    if progress.given_up then
      append(reasons, progress.given_up)
      append(sinks, sink)
    elseif progress.owed then
      will_retry = true
    end
  end
  if will_retry or #sinks == 0 then return will_retry, nil end
  table.sort(reasons)
  return false, {tag = tag, reason = table.concat(reasons, '; '), sinks = sinks}
end

local function apply_update(work, update)
  local tag = update.tag
  local id = tag.message_id
  local is_retry = tag.sink ~= nil
  if is_retry and not queues.release(tag) then return end -- It has been settled already.
  local record = records.load(update.key)
  if not record then return messages.claim(context.node, {id}) end -- The entry starts over.
  if record.id ~= id or record.done or (record.parked and not is_retry) then return end

  merge_progress(record, update)
  local will_retry, dead_letter = sum_up(record, tag)
  if dead_letter and not work.prepared[id] then
    if is_retry then queues.hold({tag}) end
    return append(work.needs_body, tag)
  end
  append(work.fifos, record.line)
  if will_retry then return park(work, update, record) end
  bound.release(record)
  if dead_letter then return write_dead_letter(work, dead_letter, update.key, record) end
  append(work.acked_ids, id)
  finish_record(work, update.key, record)
end

-- A rejected entry may have a verdict: from before it crashed a stage, or from another node.
local function reject(work, rejection)
  local id = rejection.message_id
  if not messages.consumer_of(id) then return end
  local key = work.prepared[id].key
  local record = key and records.load(key)
  if record and record.id ~= id then record = nil end
  append(work.fifos, record and record.line)
  write_dead_letter(work, {tag = {message_id = id}, reason = rejection.reason}, key, record)
end

-- Nearly every entry ends here, so its record is read only if a dead letter or a FIFO may need it.
local function expire_records(work, keys, must_read)
  local call = redis.call
  local prefix = records.prefix
  for i = 1, #keys do
    local key = keys[i]
    local text = must_read and call('GET', prefix .. key)
    if text and not records.is_bare_id(text) then
      local record = cjson.decode(text)
      append(work.fifos, record.line)
      finish_record(work, key, record)
    elseif key ~= '' then
      call('PEXPIRE', prefix .. key, work.dedup_ms)
    end
  end
end

return function(args, bodies)
  leases.check()
  caller.count_write()
  local work = new_work(args, bodies)

  local must_read = args.has_ordered_sinks or dead_letters.may_keep_records()
  expire_records(work, args.acked_keys or {}, must_read)
  for _, tag in ipairs(args.acked_retries or {}) do
    if queues.release(tag) then
      append(work.acked_ids, tag.message_id)
      expire_records(work, {tag.key}, must_read)
      if is_key_of_event(tag.key) then records.delete(tag.key) end
    end
  end
  for _, update in ipairs(args.updates or {}) do apply_update(work, update) end
  for _, rejection in ipairs(args.rejections or {}) do reject(work, rejection) end

  local unblocked_sinks = fifo.advance_all(work.fifos)
  if work.any_relayed then
    receipts.give(work.returned_ids, bound.can_reject() and 'reject' or 'redo')
    receipts.give(work.parked_ids, 'ack')
    receipts.give(work.acked_ids, 'ack')
  end
  messages.claim(messages.PARKED, work.parked_ids)
  messages.ack(work.acked_ids)
  return {
    acked = #work.acked_ids - #work.dead_letters - #work.returned_ids,
    dead_letters = work.dead_letters,
    unblocked_sinks = unblocked_sinks,
    needs_body = work.needs_body,
  }
end
