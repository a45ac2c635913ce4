-- Takes the oldest enablings and disablings that no node has logged.
local changes = require('broker.health.changes')

return function() return {changes = changes.take(1000)} end
