-- Adds every body, or none if the stream already holds more than `max_backlog`.
--include stream/messages.lua

if args.max_backlog and unfinished() > args.max_backlog then return {added = false} end
for i = 1, body_count do call('XADD', stream, '*', 'body', body_at(i)) end
return {added = true}
