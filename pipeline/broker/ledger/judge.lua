-- Judges entries in order, each once: the verdict is recorded in the step that changes the streak.
--include nodes/fence.lua
--include stream/messages.lua
--include stream/receipts.lua
--include stream/order.lua
--include nodes/unjudged.lua
--include ledger/records.lua
--include ledger/rules.lua
--include ledger/replayed.lua

check_lease()
count_write()
local ids, keys, destinations, stamps = args.ids, args.keys, args.destinations, args.stamps
local failures, places, all_rules = args.failures, args.places, args.rules

local names = {}
for i = 1, #keys do names[i] = record_prefix .. keys[i] end
local stored = call('MGET', unpack(names))
local stored_health = call('HMGET', health_key, unpack(destinations))
local stored_rates = args.has_rates and call('HMGET', rates_key, unpack(destinations))
-- A destination's health and rate stay text until an entry needs them decoded.
local written, healths, rates, found = {}, {}, {}, {}

local function judge(i)
  local destination, stamp, failure = destinations[i], stamps[i], failures[i]
  local rules = all_rules[places and places[i] + 1 or 1]
  local health = healths[destination] or stored_health[i]
  local rate = rules.rate and (rates[destination] or stored_rates[i])
  if type(health) ~= 'table' then
    local quick = not failure and note_routine_success(health, stamp)
    if quick then
      healths[destination] = quick
      if rules.rate then rates[destination] = count_success(rate, stamp, rules.rate) end
      return nil
    end
    health = decode_health(destination, health)
    healths[destination] = health
  end
  if rules.rate and type(rate) ~= 'table' then
    rate = decode_rate(rate, rules.rate)
    rates[destination] = rate
    -- It may have recovered while that rule was off.
    if health.alerted == '0' then rate[IS_OPEN] = 0 end
  end
  local attempt = {destination = destination, stamp = stamp, key = keys[i], exhausted_scope = failure}
  return (failure and judge_failure or judge_success)(attempt, rules, health, rate)
end

local attempt_ids
local function add_to_history(i, verdict)
  if not attempt_ids then
    attempt_ids = {}
    for id in string.gmatch(body_at(1), '(%Z*)%z') do attempt_ids[#attempt_ids + 1] = id end
  end
  for _, kind in ipairs(args.kinds) do
    if verdict[kind.name] then
      call('XADD', prefix .. 'alerts', 'MAXLEN', args.history, '*', 'event', keys[i] .. '_' .. kind.bit,
        'subject', destinations[i] .. '\t' .. attempt_ids[i])
    end
  end
end

local function get_in_line(i, record)
  record.line = args.ordered_sinks and {destination = destinations[i], sinks = args.ordered_sinks}
  if record.line then join_lines(keys[i], record.line) end
end

local function recall(i, text)
  local id, name, record = ids[i], names[i], decode_record(text)
  local acked = record.done or (record.id and not written[name] and call('PTTL', name) >= 0)
  if acked then return 'copy' end
  if record.id == id then
    if not record.parked then return record end
    hand_to(PARKED, {id})
    return 'parked'
  end
  local carried = record.id and message_fields(record.id) and not call('ZSCORE', kept_key, record.id)
  if carried then -- That message is unfinished, and will do it all.
    if not record.parked then give_receipts({id}, 'again') end
    return 'copy'
  end
  -- A replay, or a copy of a dead letter. It takes over what is still owed, with fresh tries.
  record.id, record.parked, record.rejected = id, nil, nil
  if record.verdict then
    record.replayed = destinations[i]
    get_in_line(i, record)
  end
  for _, progress in pairs(record.sinks or {}) do
    if progress.owed then progress.tries, progress.given_up = nil, nil end
  end
  written[name] = cjson.encode(record)
  return record
end

local function judge_and_record(i)
  local verdict, silence = judge(i)
  if not (verdict or silence) then
    written[names[i]] = ids[i]
    return
  end
  local record = plain_record(ids[i])
  record.verdict, record.silence = verdict, silence
  if verdict then
    add_to_history(i, verdict)
    get_in_line(i, record)
    found[#found + 1] = {index = i - 1, finding = record}
  end
  written[names[i]] = cjson.encode(record)
end

local for_another = args.for_another
for i = 1, #ids do
  local text = written[names[i]] or stored[i]
  if not text then
    -- Another node's entry may have been settled or erased since it was fetched.
    if not for_another or consumer_of(ids[i]) then judge_and_record(i) end
  elseif not for_another then
    found[#found + 1] = {index = i - 1, finding = recall(i, text)}
  end
end

local function as_list(map, encode)
  local list, n = {}, 0
  for name, value in pairs(map) do
    list[n + 1], list[n + 2], n = name, encode and type(value) == 'table' and encode(value) or value, n + 2
  end
  return list
end
in_slices(as_list(written), function(...) call('MSET', ...) end)
in_slices(as_list(healths, encode_health), function(...) call('HSET', health_key, ...) end)
in_slices(as_list(rates, encode_rate), function(...) call('HSET', rates_key, ...) end)

remove_unjudged(node, ids)

for _, item in ipairs(found) do
  local record = item.finding
  if record.replayed then note_if_open(record) end
  for _, sink in ipairs(record.line and record.line.sinks or {}) do
    if must_wait(sink, keys[item.index + 1], record.line) then
      record.waits_at = record.waits_at or {}
      table.insert(record.waits_at, sink)
    end
  end
end
return {found = found}
