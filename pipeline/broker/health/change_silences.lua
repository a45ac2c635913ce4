-- Changes the main stream's silences, and queues the change for each partition, which keeps a copy.
local context = require('broker.context')
local silences = require('broker.health.silences')
local transfers = require('broker.transfer.queues')

return function(args)
  silences.apply(args.change)
  for partition = 0, (context.partitions or 0) - 1 do transfers.add(partition, 'silences', args.change) end
end
