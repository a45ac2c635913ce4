-- Puts a working copy of each of a source's messages on the stream.
--include caller.lua
--include stream/receipts.lua

check_writes() -- Copies that were lost must be made again first, or these would overtake them.
count_write()
local ids, awaited = {}, {}
for i = 1, body_count do
  ids[i] = call('XADD', stream, '*', 'body', body_at(i))
  awaited[2 * i - 1], awaited[2 * i] = ids[i], #body_at(i) .. ' ' .. node
end
in_slices(awaited, function(...) call('HSET', relayed_key, ...) end)
return {ids = ids}
