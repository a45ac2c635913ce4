-- Judges saved attempts for `rules try`, in a Redis that holds nothing else.
--
-- The rules are the service's own. Only the passing of time is replaced, by the attempts' times.
local clock = require('broker.clock')
local context = require('broker.context')

local windows_key = context.prefix .. 'exhausted_windows'
local YEAR_2286_MS = 9999999999999

return function(args)
  local first_ms = tonumber(string.sub(args.page.times[1], 1, 13))
  -- state.lua reads this as it loads, to forget a streak after 30 days.
  clock.seconds = math.floor(first_ms / 1000)
  -- Every success is then older than a disabling, and so undoes it.
  clock.now_ms = YEAR_2286_MS
  local exhausted = require('broker.health.exhausted')
  local page = require('broker.health.page')
  local state = require('broker.health.state')

  redis.call('ZREMRANGEBYSCORE', windows_key, '-inf', first_ms)
  function exhausted.start_window(attempt, window_ms)
    local ms = state.to_ms(attempt.time)
    if ms < tonumber(redis.call('ZSCORE', windows_key, attempt.exhausted_scope) or 0) then return false end
    redis.call('ZADD', windows_key, ms + window_ms, attempt.exhausted_scope)
    return true
  end

  local health = page.open(args.page)
  local verdicts = {}
  for i = 1, #args.page.keys do
    local verdict = health.judge(i)
    if verdict then verdicts[#verdicts + 1] = {index = i - 1, verdict = verdict} end
  end
  health.save()
  return {verdicts = verdicts}
end
