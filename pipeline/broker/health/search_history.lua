-- Looks at one page of the history, newest first, and returns the rows that match.
local history = require('broker.health.history')
local lists = require('broker.lists')

local PAGE = 1000

local function matches(args, event, subject)
  if args.subject_start and string.sub(subject, 1, #args.subject_start) ~= args.subject_start then return false end
  if args.event and event ~= args.event then return false end
  if args.destination then
    local destination = string.match(subject, '^[^\t]*\t([^\t]*)')
    local is_of_whole_tenant = destination == '' and event == ''
    if destination ~= args.destination and not is_of_whole_tenant then return false end
  end
  return not args.event_ends or args.event_ends[string.match(event, '_%d+$') or '']
end

return function(args)
  local page = redis.call('XREVRANGE', history.key, args.last, args.first, 'COUNT', PAGE)
  local rows = {}
  for _, row in ipairs(page) do
    -- Every row starts with the fields `event` and `subject`.
    if matches(args, row[2][2], row[2][4]) then
      local found = lists.as_map(row[2])
      local sinks = args.with_sinks and history.sinks_told(found.event)
      found.position = row[1]
      found.sinks = sinks and sinks[1] and sinks or nil
      found.are_sinks_known = sinks and true or nil
      rows[#rows + 1] = found
    end
  end
  return {rows = rows, next_before = #page == PAGE and page[PAGE][1] or nil}
end
