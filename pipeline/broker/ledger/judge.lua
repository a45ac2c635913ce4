-- Judges entries in order, each once: the verdict is recorded in the step that changes the streak.
--include nodes/fence.lua
--include stream/messages.lua
--include stream/receipts.lua
--include stream/order.lua
--include ledger/records.lua
--include ledger/streak.lua

check_lease()
local rules, ids, keys, destinations = args.rules, args.ids, args.keys, args.destinations

local names = {}
for i = 1, #keys do names[i] = record_prefix .. keys[i] end
local stored = call('MGET', unpack(names))
local stored_health = call('HMGET', health_key, unpack(destinations))
-- A destination's health stays text until an entry needs it decoded.
local written, healths, found = {}, {}, {}

local function note_exhaustion(verdict, scope)
  if scope == '' then return end
  local window = rules.exhausted_window_ms
  if window == 0 or call('SET', prefix .. 'exhausted:' .. scope, 1, 'NX', 'PX', window) then
    verdict.exhausted = true
  end
end

-- Returns the verdict, unless it is empty.
local function judge(i)
  local destination, stamp = destinations[i], args.stamps[i]
  local health = healths[destination]
  if type(health) ~= 'table' then
    local text = health or stored_health[i]
    local quick = not args.failed[i] and note_routine_success(text, stamp)
    health = quick or decode_health(destination, text)
    healths[destination] = health
    if quick then return nil end
  end
  local verdict = {}
  if args.failed[i] then
    note_failure(verdict, destination, health, stamp, keys[i], rules)
    note_exhaustion(verdict, args.exhausted_scopes[i])
  else
    note_success(verdict, destination, health, stamp, rules)
  end
  return next(verdict) and verdict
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
  record.id, record.parked, record.rejected, record.line = id, nil, nil, nil
  for _, progress in pairs(record.sinks or {}) do
    if progress.owed then progress.tries, progress.given_up = nil, nil end
  end
  written[name] = cjson.encode(record)
  return record
end

for i = 1, #ids do
  local name = names[i]
  local text = written[name] or stored[i]
  if text then
    found[#found + 1] = {index = i - 1, finding = recall(i, text)}
  else
    local verdict = judge(i)
    if verdict then
      local record = plain_record(ids[i])
      record.verdict = verdict
      if args.ordered_sinks then
        record.line = {destination = destinations[i], sinks = args.ordered_sinks}
        join_lines(keys[i], record.line)
      end
      written[name] = cjson.encode(record)
      found[#found + 1] = {index = i - 1, finding = record}
    else
      written[name] = ids[i]
    end
  end
end

local records, states, n = {}, {}, 0
for name, text in pairs(written) do
  records[n + 1], records[n + 2], n = name, text, n + 2
end
n = 0
for destination, health in pairs(healths) do
  states[n + 1], states[n + 2], n = destination, health, n + 2
  if type(health) == 'table' then states[n] = encode_health(health) end
end
in_slices(records, function(...) call('MSET', ...) end)
in_slices(states, function(...) call('HSET', health_key, ...) end)

for _, item in ipairs(found) do
  local record = item.finding
  for _, sink in ipairs(record.line and record.line.sinks or {}) do
    if must_wait(sink, keys[item.index + 1], record.line) then
      record.waits_at = record.waits_at or {}
      table.insert(record.waits_at, sink)
    end
  end
end
return {found = found}
