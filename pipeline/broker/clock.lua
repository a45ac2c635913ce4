-- Reads Redis's clock, once for the whole script. All nodes go by it, since theirs may disagree.

local time = redis.call('TIME')
local clock = {seconds = tonumber(time[1]), microseconds = tonumber(time[2])}
clock.now_ms = clock.seconds * 1000 + math.floor(clock.microseconds / 1000)

-- Returns the time in the form of pipeline/broker/health/state.lua.
function clock.now_ns() return string.format('%010d%06d000', clock.seconds, clock.microseconds) end

return clock
