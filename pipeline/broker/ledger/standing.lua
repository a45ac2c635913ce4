-- How these destinations stand, for those that have a mark, an open alert or a streak.
--include ledger/health.lua
--include ledger/disabling.lua

local names, standings = args.destinations, {}
local function column(hash) return call('HMGET', hash, unpack(names)) end
local healths, marks = column(health_key), column(disabled_key)
local mirrored, makers = column(mirrored_key), column(disabled_by_key)
for i, name in ipairs(names) do
  local health = healths[i] and sub(healths[i], -#NO_STREAK) ~= NO_STREAK and healths[i]
  if health or marks[i] or mirrored[i] or makers[i] then
    standings[name] = {
      mark = marks[i] or nil,
      mirrored = mirrored[i] or nil,
      own = string.match(makers[i] or '', '^logmq (%d+)$'),
      has_alert = has_open_alert(health),
      failures = (health and parse_health(health) or {}).count,
    }
  end
end
return {standings = standings}
