-- Takes entries that are due from one sink's queue, for this node to retry.
local caller = require('broker.caller')
local clock = require('broker.clock')
local context = require('broker.context')
local fifo = require('broker.parking.fifo')
local incident = require('broker.health.incident')
local leases = require('broker.nodes.leases')
local messages = require('broker.stream.messages')
local queues = require('broker.parking.queues')
local records = require('broker.records')

-- A blocked alert is made ready when the one before it finishes. This is in case that never happens,
-- as when someone deletes the earlier message.
local BLOCKED_RECHECK_MS = 60000
-- This is recorded as the sink's reply while an alert waits for a digest. See pipeline/flow/work.py.
local GATHERED = 'digest'

-- Returns the reply and the bodies so far, and `add`, which takes one more entry.
local function open_page(args)
  local page = {reply = {retries = {}, trimmed = {}}, bodies = {}, tags = {}, keys = {}, size = 0}

  function page.has_room() return page.size < args.wanted.bytes and #page.tags < args.wanted.count end

  function page.add(key, record, is_for_digest)
    local tag = {message_id = record.id, key = key, sink = args.sink, serial = args.serial}
    local fields = messages.fields(record.id)
    table.insert(page.tags, tag)
    page.keys[key] = record.id
    if not fields then return table.insert(page.reply.trimmed, tag) end
    incident.add_to_replay(record)
    table.insert(page.reply.retries, {tag = tag, record = record, is_for_digest = is_for_digest})
    table.insert(page.bodies, fields.body)
    page.size = page.size + #fields.body
  end

  return page
end

-- The alerts that wait behind a gathered one join its digest, or each would need a window of its own.
local function add_followers(page, args, keys)
  for _, key in ipairs(keys) do
    local record = page.has_room() and records.load(key)
    if not (record and record.line) or record.line.is_widespread then return end
    local progress = records.progress(record, args.sink)
    if progress and progress.owed and not progress.given_up then
      if not queues.remove_at(args.sink, key, record) then return end
      page.add(key, record, true)
    elseif not (progress or record.parked or record.done) then
      return -- Its first read is not settled yet.
    end
  end
end

-- Returns false if the entry must be left for the next page.
local function take_or_block(page, args, key, record, progress)
  local sink = args.sink
  local blocked = record.line and not args.takes_all and fifo.blocked_kinds(sink, key, record) or 0
  if fifo.must_wait(progress, blocked) then
    queues.add(sink, key, record, BLOCKED_RECHECK_MS)
    return true
  end
  if blocked > 0 then record.blocked_sinks = {[sink] = blocked} end
  local is_for_digest = args.has_digests and progress.reply == GATHERED and blocked == 0 and not args.wanted.is_probe
  local followers = is_for_digest and record.line and fifo.followers(sink, record, args.wanted.count) or {}
  if #page.tags > 0 and #page.tags + #followers >= args.wanted.count then return false end
  page.add(key, record, is_for_digest or nil)
  add_followers(page, args, followers)
  return true
end

return function(args)
  leases.check()
  local sink = args.sink
  local wanted = args.wanted
  queues.end_backoffs(sink, args.takes_all and '+inf' or clock.now_ms)
  local ready = wanted.is_probe and queues.peek_probe(sink) or queues.peek(sink, wanted.count, wanted.only_alerts)

  local page = open_page(args)
  local handled = {}
  for i, entry in ipairs(ready) do
    if not page.has_room() then break end
    local record = records.load(entry.key)
    if record and record.id ~= entry.id then record = nil end
    local progress = records.progress(record, sink)
    if progress and progress.owed then
      local is_taken = page.keys[entry.key] == entry.id
      if not (is_taken or take_or_block(page, args, entry.key, record, progress)) then break end
    elseif not (record and record.parked) then
      -- Redis has lost the record. If the message is still pending, this node reads it afresh.
      messages.claim(context.node, {entry.id})
    end
    handled[i] = entry
  end
  queues.remove_ready(sink, handled)
  queues.hold(page.tags)
  if #page.tags > 0 then caller.count_write() end
  page.reply.next_due_in_ms = queues.next_due_in_ms(sink)
  return page.reply, page.bodies
end
