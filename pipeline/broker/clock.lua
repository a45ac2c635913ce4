-- Reads Redis's clock, once for the whole script. All nodes go by it, since theirs may disagree.

local time = redis.call('TIME')
local clock = {seconds = tonumber(time[1]), microseconds = tonumber(time[2])}
clock.now_ms = clock.seconds * 1000 + math.floor(clock.microseconds / 1000)
return clock
