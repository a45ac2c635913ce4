-- Claims what dead nodes held.
--include nodes/fence.lua
--include stream/messages.lua
--include stream/queues.lua
--include nodes/dead.lua
--include nodes/departure.lua

check_lease()
local consumers, entries, trimmed = read_consumers(), {}, {}

local function claim(name)
  local ids = {}
  for i, row in ipairs(call('XPENDING', stream, group, '-', '+', consumers[name].pending, name)) do
    ids[i] = row[1]
    -- XCLAIM drops these without a word.
    if #call('XRANGE', stream, row[1], row[1]) == 0 then trimmed[#trimmed + 1] = row[1] end
  end
  hand_to(node, ids)
  -- DELCONSUMER discards pending entries, so it waits for proof that there are none.
  if #call('XPENDING', stream, group, '-', '+', 1, name) == 0 then
    call('XGROUP', 'DELCONSUMER', stream, group, name)
  end
  return #ids
end

for _, name in ipairs(find_dead(as_map(call('HGETALL', nodes_key)), consumers, args.ttl_ms)) do
  if name ~= node then
    put_back(name, {})
    entries[name] = consumers[name] and claim(name) or 0
    strike_off(name, args.spare_ms)
  end
end
return {entries = entries, trimmed = trimmed}
