-- Stores the signs and the latest widespread failures, as one JSON text.
--
-- A widespread failure is a span of attempt times. It has these fields:
--
--   since, ended_at    when it began and ended, in ms; `ended_at` is nil while it lasts
--   failing, tenants   how many signs were failures when it began, and how many there were
--   enabled            how many destinations were enabled again then
--   is_announced       whether `began` has been raised, which a silence can delay
local context = require('broker.context')

local spans = {}

local key = context.prefix .. 'widespread'

-- Returns the `signs` and the `spans`, each oldest first.
function spans.load()
  local text = redis.call('GET', key)
  return text and cjson.decode(text) or {signs = {}, spans = {}}
end

function spans.save(stored) redis.call('SET', key, cjson.encode(stored)) end

-- Returns the span that has not ended, or nil.
function spans.current(stored)
  local latest = stored.spans[#stored.spans]
  return latest and not latest.ended_at and latest or nil
end

return spans
