-- Remembers which kinds of alert a destination has had since it last recovered. A pager may take
-- only some kinds, so this decides whether a replayed alert is out of date there.
local context = require('broker.context')
local spans = require('broker.health.spans')
local state = require('broker.health.state')

local incident = {key = context.prefix .. 'incidents'}

local key = incident.key
-- An alert that an earlier release or Outpost raised is open, but its kind was not recorded.
local UNKNOWN = '*'

local function kinds_of(destination, is_open)
  return is_open and (redis.call('HGET', key, destination) or UNKNOWN) or ''
end

local function includes(kinds, name) return string.find(kinds .. ' ', ' ' .. name .. ' ', 1, true) ~= nil end

function incident.has(destination, health, name) return includes(kinds_of(destination, health.has_open_alert), name) end

-- Adds the verdict's alerts to the destination's incident, and opens one if there is none.
function incident.add(destination, health, verdict)
  local kinds = kinds_of(destination, health.has_open_alert)
  for name in pairs(verdict) do
    if not includes(kinds, name) then kinds = kinds .. ' ' .. name end
  end
  redis.call('HSET', key, destination, kinds)
  health.has_open_alert = true
end

function incident.delete(destination) redis.call('HDEL', key, destination) end

-- Tells the caller of a replayed record which alerts are open now.
function incident.add_to_replay(record)
  if not record.replayed then return end
  local is_open = state.has_open_alert(redis.call('HGET', state.key, record.replayed))
  local kinds = kinds_of(record.replayed, is_open)
  if spans.current(spans.load()) then kinds = kinds .. ' widespread_began' end
  for name in string.gmatch(kinds, '%S+') do
    record.open_alerts = record.open_alerts or {}
    table.insert(record.open_alerts, name)
  end
end

return incident
