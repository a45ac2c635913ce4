-- Takes the oldest enablings and disablings that no node has logged.

local key, switches = prefix .. 'switches', {}
for i, row in ipairs(call('XRANGE', key, '-', '+', 'COUNT', 1000)) do
  switches[i] = as_map(row[2])
  switches[i].id = row[1]
  call('XDEL', key, row[1])
end
if call('XLEN', key) == 0 then call('DEL', key) end
return {switches = switches}
