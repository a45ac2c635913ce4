-- Judges a page of attempts against their destinations' health. Each destination's health is read
-- once and written once for the whole page, and stays text unless an attempt needs it decoded.
local alert_rules = require('broker.health.rules')
local context = require('broker.context')
local disabled = require('broker.health.disabled')
local lists = require('broker.lists')
local rate = require('broker.health.rate')
local signs = require('broker.health.signs')
local silences = require('broker.health.silences')
local state = require('broker.health.state')
local widespread = require('broker.health.widespread')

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

local function joined(verdict, other)
  if not (verdict and other) then return verdict or other end
  for name, details in pairs(other) do verdict[name] = details end
  return verdict
end

-- Takes page.py's `Page`. Returns `judge`, which judges the attempt at an index, and `save`.
function page.open(args)
  local destinations = args.destinations
  local times = args.times
  local failures = args.failures
  local rule_indexes = args.rule_indexes
  local all_rules = args.rules
  local add_success_if_healthy = state.add_success_if_healthy
  local source_of = signs.source_of
  local to_ms = state.to_ms
  local stored_healths = redis.call('HMGET', state.key, unpack(destinations))
  local stored_counts = args.has_rates and redis.call('HMGET', state.rates_key, unpack(destinations))
  local healths = {}
  local counts_by_destination = {}

  local function enable_since(ms)
    local enabled = disabled.undo_for_streaks_since(ms)
    for _, destination in ipairs(enabled) do
      local health = healths[destination]
      healths[destination] = type(health) == 'table' and health or state.load(destination)
      state.clear_streak(destination, healths[destination])
    end
    return #enabled
  end

  local detector = args.widespread and not context.partition and widespread.open(args.widespread, enable_since)
  local excuses = detector or args.widespread and widespread.follow(args.widespread)

  -- Returns the verdict on a widespread failure, if any.
  local function note_failure(attempt, health)
    local destination = attempt.destination
    local ms = to_ms(attempt.time)
    -- An endpoint that has long been dead says nothing about the sender's network.
    local gives_sign = state.has_succeeded_since(destination, health, ms - args.widespread.max_ms)
    local verdict = detector.note(gives_sign and source_of(destination) or nil, ms, true)
    return verdict or detector.announce(attempt.silence ~= nil)
  end

  -- Returns the verdict or nil, and the id of the silence that covers a failure, if any.
  local function judge(i)
    local destination = destinations[i]
    local time = times[i]
    local failure = failures[i]
    local rules = all_rules[rule_indexes and rule_indexes[i] + 1 or 1]
    local on_widespread = detector and not failure and detector.note(source_of(destination), to_ms(time), false) or nil
    local health = healths[destination] or stored_healths[i]
    local counts = rules.rate and (counts_by_destination[destination] or stored_counts[i])
    if type(health) ~= 'table' then
      -- Most attempts end here, and rules.lua never sees them.
      local new_text = not failure and add_success_if_healthy(health, time)
      if new_text then
        healths[destination] = new_text
        if rules.rate then
          counts_by_destination[destination] = rate.add_success_if_healthy(counts, time, rules.rate)
        end
        return on_widespread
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
    local attempt = {destination = destination, time = time, key = args.keys[i]}
    if not failure then return joined(alert_rules.judge_success(attempt, rules, health, counts), on_widespread) end

    -- For a failure, that column holds the exhausted scope.
    attempt.exhausted_scope = failure
    attempt.silence = silences.find(destination, to_ms(time))
    on_widespread = detector and note_failure(attempt, health) or nil
    if excuses then
      attempt.is_excused = excuses.excuses(to_ms(time))
      attempt.excused_ms = excuses.excused_ms
    end
    return joined(alert_rules.judge_failure(attempt, rules, health, counts), on_widespread), attempt.silence
  end

  local function save()
    save_hash(state.key, healths, state.encode)
    save_hash(state.rates_key, counts_by_destination, rate.encode)
    if detector then detector.save() end
  end

  return {judge = judge, save = save}
end

return page
