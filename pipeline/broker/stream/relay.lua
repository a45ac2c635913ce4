-- Puts a working copy of each of a source's messages on the stream.
--include stream/receipts.lua

local ids, awaited = {}, {}
for i = 1, body_count do
  ids[i] = call('XADD', stream, '*', 'body', body_at(i))
  awaited[2 * i - 1], awaited[2 * i] = ids[i], #body_at(i) .. ' ' .. node
end
in_slices(awaited, function(...) call('HSET', relayed_key, ...) end)
return {ids = ids}
