-- Stores the signs and the latest widespread failures, as one JSON text.
--
-- A widespread failure is a span of attempt times. It has these fields:
--
--   since, ended_at    when it began and ended, in ms; `ended_at` is nil while it lasts
--   failing, tenants   how many signs were failures when it began, and how many there were
--   enabled            how many destinations were enabled again then
--   is_announced       whether `began` has been raised, which a silence can delay
--
-- With several partitions, the main stream finds the spans, and each partition keeps a copy of their
-- times. The main stream's spans then also have:
--
--   found_at    when it was found, by Redis's clock
--   adopted     how many partitions have applied it, and said how many destinations they enabled
--   is_heard    whether it has had a failure that no silence covered
--   ending      the counts with which it ended, until `ended` has been raised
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

function spans.note_adopted(since, enabled)
  local stored = spans.load()
  for _, span in ipairs(stored.spans) do
    if span.since == since then
      span.adopted = (span.adopted or 0) + 1
      span.enabled = span.enabled + enabled
    end
  end
  spans.save(stored)
end

-- Replaces a partition's spans. `adopted_since` is when the latest that it has ever had began.
function spans.copy(list)
  local adopted_since = spans.load().adopted_since
  for _, span in ipairs(list) do
    span.enabled = 0
    adopted_since = math.max(adopted_since or 0, span.since)
  end
  if adopted_since then spans.save({signs = {}, spans = list, adopted_since = adopted_since}) end
end

-- With one partition, an entry raises `ended` as it ends the span. So a span that still lacks it must
-- end again.
function spans.reopen_if_untold()
  local stored = spans.load()
  local latest = stored.spans[#stored.spans]
  if not (latest and latest.ending) then return end
  latest.ended_at = nil
  for _, span in ipairs(stored.spans) do span.ending = nil end
  spans.save(stored)
end

return spans
