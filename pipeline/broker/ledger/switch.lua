-- Enables or disables a destination by hand.
--include clock.lua
--include ledger/health.lua
--include ledger/disabling.lua

local destination = args.destination
local mark = call('HGET', disabled_key, destination)
local found = mark ~= false or call('HEXISTS', health_key, destination) == 1
if args.enable then
  if found then start_afresh(destination, string.format('%010d%06d000', clock[1], clock[2]), args.by) end
else
  -- One that logmq had disabled is now the person's, so that no success takes it back.
  set_mark(destination, mark or string.format('%d', now), args.by)
  note_switch(destination, 'disabled', args.by)
end
return {found = found}
