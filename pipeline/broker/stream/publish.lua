-- Adds every body or none. Returns 0 if the stream already holds more than `max_backlog`.
--include stream/messages.lua

if args.max_backlog and unfinished() > args.max_backlog then return 0 end
for i = 5, #ARGV do call('XADD', stream, '*', 'body', ARGV[i]) end
return 1
