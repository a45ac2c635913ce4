-- Finds the next alert of a widespread failure that is still to be raised.
local clock = require('broker.clock')
local context = require('broker.context')
local rounds = require('broker.widespread.rounds')

local due = {}

local function alert(name, span, counts)
  local facts = {failing = counts.failing, tenants = counts.tenants, since = span.since, enabled = span.enabled}
  return {name = name, facts = facts, ms = name == 'widespread_began' and span.since or span.ended_at}
end

-- Returns the alert and its span. If the alert must wait to hear how many destinations the partitions
-- have enabled, this returns only true, as its third value.
function due.find(stored)
  for _, span in ipairs(stored.spans) do
    if span.is_announced then
      if span.ending then return alert('widespread_ended', span, span.ending), span end
    elseif span.ending or not span.ended_at then
      local is_new = math.abs(clock.now_ms - (span.found_at or 0)) < rounds.SILENT_AFTER_MS
      if is_new and (span.adopted or 0) < context.partitions then return nil, nil, true end
      -- A silence delays `began`, unless that has to tell of destinations that were enabled.
      if span.is_heard or span.enabled > 0 then return alert('widespread_began', span, span), span end
    end
  end
end

return due
