-- Copies the main stream's spans to a partition, and for each new one undoes the latest disablings.
local caller = require('broker.caller')
local disabled = require('broker.health.disabled')
local leases = require('broker.nodes.leases')
local signs = require('broker.health.signs')
local spans = require('broker.health.spans')
local state = require('broker.health.state')
local transfers = require('broker.transfer.queues')

local function enable_for(span)
  local enabled = disabled.undo_for_streaks_since(span.since - signs.RECENT_MS, span.ended_at)
  for _, destination in ipairs(enabled) do
    local health = state.load(destination)
    state.clear_streak(destination, health)
    state.save(destination, health)
  end
  return #enabled
end

return function(args)
  leases.check()
  caller.count_write()
  local adopted_since = spans.load().adopted_since or -1
  for _, span in ipairs(args.spans) do
    if span.since > adopted_since then
      transfers.leave_to_main('adopted', {since = span.since, enabled = enable_for(span)})
    end
  end
  spans.copy(args.spans)
end
