-- Judges a page of attempts against their destinations' health. Each destination's health is read
-- once and written once for the whole page, and stays text unless an attempt needs it decoded.
local alert_rules = require('broker.health.rules')
local lists = require('broker.lists')
local rate = require('broker.health.rate')
local state = require('broker.health.state')

local page = {}

local function save_hash(key, values, encode)
  local fields = {}
  local count = 0
  for destination, value in pairs(values) do
    fields[count + 1] = destination
    fields[count + 2] = type(value) == 'table' and encode(value) or value
    count = count + 2
  end
  lists.call_with('HSET', key, fields)
end

-- Takes judge.lua's arguments. Returns `judge`, which judges the attempt at an index, and `save`.
function page.open(args)
  local destinations = args.destinations
  local times = args.times
  local failures = args.failures
  local rule_indexes = args.rule_indexes
  local all_rules = args.rules
  local add_success_if_healthy = state.add_success_if_healthy
  local stored_healths = redis.call('HMGET', state.key, unpack(destinations))
  local stored_counts = args.has_rates and redis.call('HMGET', state.rates_key, unpack(destinations))
  local healths = {}
  local counts_by_destination = {}

  local function judge(i)
    local destination = destinations[i]
    local time = times[i]
    local failure = failures[i]
    local rules = all_rules[rule_indexes and rule_indexes[i] + 1 or 1]
    local health = healths[destination] or stored_healths[i]
    local counts = rules.rate and (counts_by_destination[destination] or stored_counts[i])
    if type(health) ~= 'table' then
      local new_text = not failure and add_success_if_healthy(health, time)
      if new_text then
        healths[destination] = new_text
        if rules.rate then
          counts_by_destination[destination] = rate.add_success_if_healthy(counts, time, rules.rate)
        end
        return nil
      end
      health = state.decode(destination, health)
      healths[destination] = health
    end
    if rules.rate and type(counts) ~= 'table' then
      counts = rate.decode(counts, rules.rate)
      counts_by_destination[destination] = counts
      -- The destination may have recovered while `failure_rate` was off.
      if not health.has_open_alert then rate.close(counts) end
    end
    local attempt = {destination = destination, time = time, key = args.keys[i], exhausted_scope = failure}
    return (failure and alert_rules.judge_failure or alert_rules.judge_success)(attempt, rules, health, counts)
  end

  local function save()
    save_hash(state.key, healths, state.encode)
    save_hash(state.rates_key, counts_by_destination, rate.encode)
  end

  return {judge = judge, save = save}
end

return page
