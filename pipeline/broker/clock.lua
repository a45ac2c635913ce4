-- Redis's time, by which all nodes go.

local clock = call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
