-- Starts the time anew for which the streams of former partitions are looked at.
local layout = require('broker.layout.layout')

return function(args) layout.note_former(args.count) end
