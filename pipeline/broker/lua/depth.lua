-- The entries that logmq has yet to finish. XINFO's `lag` is unreliable after XDEL, but an acked
-- entry is either gone or listed as kept.

local function unfinished()
  return math.max(0, call('XLEN', stream) - call('ZCARD', kept_key))
end
