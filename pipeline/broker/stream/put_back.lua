-- Returns to their queues the retries that this node took but does not hold.
--include nodes/fence.lua
--include stream/queues.lua

check_lease()
local held = {}
for _, tag in ipairs(args.held) do held[taken_member(tag)] = true end
put_back(node, held)
