--include caller.lua

local nodes_key, departed_key = prefix .. 'nodes', prefix .. 'departed'

-- A node that lost its lease must change nothing: its entries are another's now. Nor may one whose
-- writes are lost, since it would judge out of order, and ack verdicts that Redis does not have.
local function check_lease()
  if call('HEXISTS', nodes_key, node) == 0 then error({err = 'FENCED lease lost'}) end
  check_writes()
end
