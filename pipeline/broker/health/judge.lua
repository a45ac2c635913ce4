-- Judges entries in order, and each only once: its verdict is recorded in the same step that
-- changes the streak. An entry that has a record gets that back instead.
local caller = require('broker.caller')
local context = require('broker.context')
local fifo = require('broker.parking.fifo')
local history = require('broker.health.history')
local incident = require('broker.health.incident')
local leases = require('broker.nodes.leases')
local lists = require('broker.lists')
local messages = require('broker.stream.messages')
local page = require('broker.health.page')
local receipts = require('broker.relay.receipts')
local records = require('broker.records')
local unjudged = require('broker.nodes.unjudged')

-- Only an alert needs its attempt's id, so the ids come as one body, which is split on first use.
local function open_history(args, attempt_ids_body)
  local attempt_ids
  return function(i, verdict)
    if not attempt_ids then
      attempt_ids = {}
      for id in string.gmatch(attempt_ids_body, '(%Z*)%z') do attempt_ids[#attempt_ids + 1] = id end
    end
    for _, kind in ipairs(args.kinds) do
      if verdict[kind.name] then
        -- A widespread failure belongs to no tenant, so its ids are empty.
        local subject = kind.is_widespread and '\t\t' or args.page.destinations[i] .. '\t' .. attempt_ids[i]
        history.add_alert(args.page.keys[i] .. '_' .. kind.bit, subject)
      end
    end
  end
end

-- Decides what to do with a message whose entry has a record. Returns 'copy' if the message only
-- needs an ack, 'parked' if it already waits for its sinks, 'resume' if it goes on from the record,
-- and 'replay' if it takes over from a dead letter.
local function classify(id, key, record, is_unsaved)
  local is_acked = record.done or (record.id and not is_unsaved and records.ttl_ms(key) >= 0)
  if is_acked then return 'copy' end
  if record.id == id then
    if not record.parked then return 'resume' end
    messages.claim(messages.PARKED, {id})
    return 'parked'
  end
  local is_other_unfinished = record.id and messages.fields(record.id) and not messages.is_kept(record.id)
  if not is_other_unfinished then return 'replay' end
  -- The other message may yet be lost with its node. So a source is told not to ack this one, but
  -- to put it on the stream again later, when the other is parked or finished.
  if not record.parked then receipts.give({id}, 'again') end
  return 'copy'
end

-- The sinks that have yet to accept the entry get a fresh set of tries.
local function start_replay(args, i, record)
  record.id = args.ids[i]
  record.parked = nil
  record.rejected = nil
  if record.verdict then
    record.replayed = args.page.destinations[i]
    fifo.join(args.page.keys[i], record, args.page.destinations[i], args.ordered_sinks)
  end
  for _, progress in pairs(record.sinks or {}) do
    if progress.owed then
      progress.tries = nil
      progress.given_up = nil
      progress.reply = nil
    end
  end
end

-- Adds what the shard needs to know now, and what is therefore not stored with the record.
local function add_current_state(key, record)
  incident.add_to_replay(record)
  for _, sink in ipairs(record.line and record.line.sinks or {}) do
    local kinds = fifo.blocked_kinds(sink, key, record)
    if kinds > 0 then
      record.blocked_sinks = record.blocked_sinks or {}
      record.blocked_sinks[sink] = kinds
    end
  end
end

local function save_records(texts_by_name)
  local fields = {}
  local count = 0
  for name, text in pairs(texts_by_name) do
    fields[count + 1] = name
    fields[count + 2] = text
    count = count + 2
  end
  lists.in_slices(fields, function(...) redis.call('MSET', ...) end)
end

return function(args, bodies)
  leases.check()
  caller.count_write()
  local ids = args.ids
  local keys = args.page.keys
  local is_for_peer = args.is_for_peer
  local prefix = records.prefix
  local names = {}
  for i = 1, #keys do names[i] = prefix .. keys[i] end
  local stored = redis.call('MGET', unpack(names))
  local unsaved = {}
  local findings = {}
  local health = page.open(args.page)
  local judge = health.judge
  local add_to_history = open_history(args, bodies[1])

  local function record_verdict(i, verdict, silence)
    local record = records.new(ids[i])
    record.verdict = verdict
    record.silence = silence
    if verdict then
      add_to_history(i, verdict)
      fifo.join(keys[i], record, args.page.destinations[i], args.ordered_sinks)
      findings[#findings + 1] = {index = i - 1, finding = record}
    end
    local text = cjson.encode(record)
    record.is_new = true
    return text
  end

  local function recall(i, record)
    local kind = classify(ids[i], keys[i], record, unsaved[names[i]])
    if kind == 'replay' then
      start_replay(args, i, record)
      unsaved[names[i]] = cjson.encode(record)
    end
    findings[#findings + 1] = {index = i - 1, finding = (kind == 'copy' or kind == 'parked') and kind or record}
  end

  for i = 1, #ids do
    local text = unsaved[names[i]] or stored[i]
    if text then
      if not is_for_peer then recall(i, records.decode(text)) end
    -- A peer's message may have been settled or erased since the caller fetched it.
    elseif not is_for_peer or messages.consumer_of(ids[i]) then
      local verdict, silence = judge(i)
      unsaved[names[i]] = (verdict or silence) and record_verdict(i, verdict, silence) or ids[i]
    end
  end
  save_records(unsaved)
  health.save()
  unjudged.remove(context.node, ids)

  for _, item in ipairs(findings) do
    if type(item.finding) == 'table' then add_current_state(keys[item.index + 1], item.finding) end
  end
  return {findings = findings}
end
