-- Removes acked entries that were kept for other groups, once those have finished them.
--include stream/messages.lua

local ids = call('ZRANGE', kept_key, args.rank, args.rank + 1999)
if #ids == 0 then return end
local _, others = read_groups()
local removable = {}
for _, id in ipairs(ids) do
  if finished_by(others, id) then removable[#removable + 1] = id end
end
in_slices(removable, function(...)
  call('XDEL', stream, ...)
  call('ZREM', kept_key, ...)
end)
if #ids < 2000 then return end
for _, other in ipairs(others) do
  if id_after(ids[#ids], other['last-delivered-id']) then return end
end
return {next_rank = args.rank + #ids - #removable}
