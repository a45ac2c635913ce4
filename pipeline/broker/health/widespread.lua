-- The rule for a widespread failure: most tenants fail at once, so the fault is the sender's own.
--
-- All of it goes by attempt time. So a failure that arrives late, or that a slower shard judges
-- late, is still excused by the span that it was made in, and cannot begin a second one.
local clock = require('broker.clock')
local context = require('broker.context')
local signs = require('broker.health.signs')
local spans = require('broker.health.spans')

local widespread = {}

local MAX_SPANS = 10

local function details_of(span, failing, tenants)
  return {failing = failing, tenants = tenants, since = span.since, enabled = span.enabled}
end

-- Returns `excuses` and `excused_ms`, which say what a list of spans means for a failure.
local function open_excuses(list, rule)
  local excuses = {}

  -- Returns whether a failure at this time counts against no destination. A span is noticed some
  -- time after the fault began, so it also excuses late arrivals from the ten minutes before it.
  function excuses.excuses(ms)
    for _, span in ipairs(list) do
      if ms >= span.since - signs.RECENT_MS and ms < (span.ended_at or span.since + rule.max_ms) then return true end
    end
    return false
  end

  -- Returns how much of the time between these two lay in spans.
  function excuses.excused_ms(from_ms, to_ms)
    local total = 0
    for _, span in ipairs(list) do
      total = total + math.max(0, math.min(to_ms, span.ended_at or to_ms) - math.max(from_ms, span.since))
    end
    return total
  end

  return excuses
end

-- A partition sees too few tenants to judge by. It follows the spans that the main stream has found.
function widespread.follow(rule) return open_excuses(spans.load().spans, rule) end

-- `rule` is pipeline/alerts/rules.py's `Widespread`. `enable_since(ms)` must enable the destinations
-- that logmq disabled for a streak that began since then, and return their number.
function widespread.open(rule, enable_since)
  local stored = spans.load()
  local recent = signs.open(stored.signs)
  local current = spans.current(stored)
  local last_ended = stored.spans[#stored.spans - (current and 1 or 0)]
  local signs_from_ms = last_ended and last_ended.ended_at or 0

  local function finish(ms)
    local span = current
    current = nil
    span.ended_at = math.max(ms, span.since)
    signs_from_ms = span.ended_at
    if context.partitions then span.ending = {failing = recent.count_failed(), tenants = #stored.signs} end
    return span.is_announced and {widespread_ended = details_of(span, recent.count_failed(), #stored.signs)} or nil
  end

  local function begin(ms)
    local before = stored.spans[#stored.spans]
    -- Partitions know a span by its start, and its alerts take their ids from it, so no two may share one.
    local since = context.partitions and before and math.max(ms, before.since + 1) or ms
    current = {since = since, failing = recent.count_failed(), tenants = #stored.signs}
    current.enabled = enable_since(ms - signs.RECENT_MS)
    if context.partitions then current.found_at = clock.now_ms end
    table.insert(stored.spans, current)
    if #stored.spans > MAX_SPANS then table.remove(stored.spans, 1) end
  end

  local function is_share_at_least(thirds)
    return recent.count_failed() * 300 >= #stored.signs * rule.percent * thirds
  end

  local detector = open_excuses(stored.spans, rule)
  detector.stored = stored

  -- Notes an attempt, which gives no sign if `source` is nil. Returns a verdict if that ends a span.
  function detector.note(source, ms, has_failed, partition)
    if current and ms >= current.since + rule.max_ms then
      local verdict = finish(ms)
      -- These signs would begin another span at once.
      stored.signs = {}
      recent = signs.open(stored.signs)
      return verdict
    end
    if not source or ms < signs_from_ms then return nil end
    recent.add(source, ms, has_failed, partition)
    if current then
      if not is_share_at_least(2) then return finish(ms) end
    elseif has_failed and recent.count_failed() >= rule.tenants and is_share_at_least(3) then
      begin(ms)
    end
  end

  -- Returns the verdict that says that the current span has begun, unless that has been raised.
  -- A silence delays it, unless it has to tell of destinations that were enabled.
  function detector.announce(is_silenced)
    if not current or current.is_announced or (is_silenced and current.enabled == 0) then return nil end
    current.is_announced = true
    return {widespread_began = details_of(current, current.failing, current.tenants)}
  end

  function detector.save() spans.save(stored) end

  return detector
end

return widespread
