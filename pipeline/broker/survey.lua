-- A read-only view of the stream, the sinks' queues and the nodes.
--include clock.lua
--include nodes/fence.lua
--include stream/messages.lua
--include stream/queues.lua

local own = read_groups()
local survey = {now = now, pending = own and own.pending or 0, backlog = 0, queues = {}, nodes = {}}
survey.dead = call('XLEN', dead_stream)
survey.format = call('GET', prefix .. 'format') or nil

local oldest = call('XRANGE', stream, own and '(' .. own['last-delivered-id'] or '-', '+', 'COUNT', 1)[1]
if oldest then survey.backlog = math.max(1, unfinished() - survey.pending) end
if survey.pending > 0 then oldest = call('XPENDING', stream, group, '-', '+', 1)[1] end
if oldest then survey.oldest = oldest[1] end

for _, sink in ipairs(call('SMEMBERS', queues_key)) do
  survey.queues[sink] = call('ZCARD', due_key(sink)) + call('ZCARD', ready_key(sink))
end
for name, text in pairs(as_map(call('HGETALL', nodes_key))) do
  survey.nodes[name] = cjson.decode(text)
end
survey.spared_sinks = {}
for _, text in pairs(as_map(call('HGETALL', departed_key))) do
  local departed = cjson.decode(text)
  for _, sink in ipairs(departed.expires >= now and departed.sinks or {}) do
    table.insert(survey.spared_sinks, sink)
  end
end
return survey
