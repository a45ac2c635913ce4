-- Adds each enabling and disabling to the history. It also queues them for a node to log, since a
-- command or a script has no log.
local context = require('broker.context')
local history = require('broker.health.history')
local lists = require('broker.lists')
local transfers = require('broker.transfer.queues')

local changes = {}

local key = context.prefix .. 'switches'
local MAX_LENGTH = 10000

-- `what` is 'enabled' or 'disabled'.
function changes.add(destination, what, by)
  if transfers.leave_to_main('change', {destination = destination, what = what, by = by}) then return end
  history.add_change(destination, what, by)
  redis.call('XADD', key, 'MAXLEN', MAX_LENGTH, '*', 'subject', destination, 'what', what, 'by', by)
end

function changes.any_unlogged() return redis.call('EXISTS', key) == 1 end

function changes.take(count)
  local taken = {}
  for i, row in ipairs(redis.call('XRANGE', key, '-', '+', 'COUNT', count)) do
    taken[i] = lists.as_map(row[2])
    taken[i].id = row[1]
    redis.call('XDEL', key, row[1])
  end
  if redis.call('XLEN', key) == 0 then redis.call('DEL', key) end
  return taken
end

return changes
