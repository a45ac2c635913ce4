-- Adds a change that no script has made, such as a silence, to the history.
local history = require('broker.health.history')

return function(args) history.add_change(args.destination, args.what, args.by) end
