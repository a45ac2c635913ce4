-- Claims the messages that dead nodes had read, and requeues the retries that they had taken.
local context = require('broker.context')
local leases = require('broker.nodes.leases')
local members = require('broker.nodes.members')
local messages = require('broker.stream.messages')
local queues = require('broker.parking.queues')

return function(args)
  leases.check()
  local reply = {entries_by_node = {}, trimmed_ids = {}}
  for _, node in ipairs(members.find_dead(leases.all(), members.consumers(), args.lease_ms)) do
    if node ~= context.node then
      queues.requeue(node, {})
      local ids = messages.pending_ids(node)
      for _, id in ipairs(ids) do
        -- XCLAIM silently drops a message that is no longer on the stream.
        if not messages.fields(id) then table.insert(reply.trimmed_ids, id) end
      end
      messages.claim(context.node, ids)
      members.delete_consumer(node)
      members.remove(node, args.sinks_ttl_ms)
      reply.entries_by_node[node] = #ids
    end
  end
  return reply
end
