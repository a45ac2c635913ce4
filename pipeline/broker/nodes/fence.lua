local nodes_key = prefix .. 'nodes'

-- A node that lost its lease must change nothing: its entries are another's now.
local function check_lease()
  if call('HEXISTS', nodes_key, node) == 0 then error({err = 'FENCED lease lost'}) end
end
