-- Returns the page of rows that is under way to a target, or starts one. Each row's data and body go
-- back as bodies.
--
-- A page's token is the time in µs, and the target applies only a token that is later than its last.
-- If this server's clock has gone back, the target refuses the page, which then gets a later token.
local clock = require('broker.clock')
local transfers = require('broker.transfer.queues')

local MAX_ROWS = 1000
local MAX_BYTES = 4 * 2 ^ 20
-- COUNT cannot bound bytes, so the rows are read a few at a time.
local STEP = 16

local function read_rows(target, last_id)
  local page = {ids = {}, kinds = {}}
  local bodies = {}
  local size = 0
  local first = '-'
  repeat
    local rows = redis.call('XRANGE', transfers.key(target), first, last_id or '+', 'COUNT', STEP)
    for _, row in ipairs(rows) do
      local count = #page.ids + 1
      local fields = row[2]
      page.ids[count] = row[1]
      page.kinds[count] = fields[2]
      bodies[2 * count - 1] = fields[4]
      bodies[2 * count] = fields[6]
      size = size + #fields[4] + #fields[6]
    end
    first = '(' .. (page.ids[#page.ids] or '')
  until #rows < STEP or (not last_id and (#page.ids >= MAX_ROWS or size >= MAX_BYTES))
  return page, bodies
end

return function(args)
  local stored = redis.call('HGET', transfers.pages_key, args.target) or ''
  local token, last_id = string.match(stored, '(%d+) (.*)')
  local page, bodies = read_rows(args.target, last_id)
  if #page.ids == 0 then
    redis.call('HDEL', transfers.pages_key, args.target)
    if not last_id then transfers.delete(args.target) end
    return
  end
  if not token or token == args.refused_token then
    token = string.format('%d', math.max(clock.seconds * 1e6 + clock.microseconds, (args.later_than or 0) + 1))
  end
  -- This is written even if it is unchanged, since WAIT covers only the connection's own writes.
  redis.call('HSET', transfers.pages_key, args.target, token .. ' ' .. page.ids[#page.ids])
  page.token = token
  return page, bodies
end
