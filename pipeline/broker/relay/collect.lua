-- Returns a source's receipts. Each stays until the source says that it has handled it, so a lost
-- reply loses none.
local bound = require('broker.relay.bound')
local caller = require('broker.caller')
local context = require('broker.context')
local messages = require('broker.stream.messages')
local receipts = require('broker.relay.receipts')

local function is_in_progress(id) return receipts.is_awaited(id) and messages.fields(id) ~= nil end

local function find_lost(ids, received)
  local lost = {}
  for _, id in ipairs(ids) do
    if not (received[id] or is_in_progress(id)) then
      receipts.stop_awaiting(id)
      lost[#lost + 1] = id
    end
  end
  return lost
end

local function allow_early_acks(ids)
  local allowed = {}
  for _, id in ipairs(ids) do
    if is_in_progress(id) then
      receipts.note_acked_early(id)
      allowed[#allowed + 1] = id
    end
  end
  return allowed
end

local function has_unread_up_to(id)
  local group = messages.groups()
  return group ~= nil and #redis.call('XRANGE', context.stream, '(' .. group['last-delivered-id'], id, 'COUNT', 1) > 0
end

-- Nothing subtracts what an operator deletes by hand, so a count restarts whenever nothing is left.
local function correct_counts()
  local has_lost_parked = bound.parked_bytes() > 0 and #messages.pending_ids(messages.PARKED, 1) == 0
  -- An entry that has come from another partition is parked again only when it is read.
  if has_lost_parked and not has_unread_up_to('+') then bound.reset_parked() end
  if bound.dead_bytes() > 0 and redis.call('XLEN', context.dead_stream) == 0 then bound.reset_dead() end
end

return function(args)
  caller.check_writes()
  local received = receipts.collect(args.handled_ids)
  local lost_ids = find_lost(args.checked_ids, received)
  local early_ack_ids = allow_early_acks(args.overdue_ids)
  -- The caller then asks WAIT, which covers only what came before this connection's latest write.
  if next(received) or #early_ack_ids > 0 then caller.count_write() end

  bound.configure(args.max_waiting_bytes, args.can_reject)
  bound.note_elsewhere(args.bytes_elsewhere)
  correct_counts()
  bound.resume_if_low()
  return {
    receipts = received,
    lost_ids = lost_ids,
    early_ack_ids = early_ack_ids,
    waiting_bytes = bound.own_bytes(),
    dead_bytes = bound.dead_bytes(),
    is_full = bound.is_full(),
    has_unread = args.last_overdue_id ~= nil and has_unread_up_to(args.last_overdue_id),
  }
end
