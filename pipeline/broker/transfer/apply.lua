-- Applies a page of another stream's rows, unless it has been applied. take.lua explains the token.
local changes = require('broker.health.changes')
local context = require('broker.context')
local dead_letters = require('broker.stream.dead_letters')
local disabled = require('broker.health.disabled')
local history = require('broker.health.history')
local packing = require('broker.layout.packing')
local silences = require('broker.health.silences')
local spans = require('broker.health.spans')

-- By source, this hash has the token of the latest page.
local tokens_key = context.prefix .. 'transfer_tokens'

local APPLY_BY_KIND = {
  -- A partition sends these to the main stream, which has them for the whole service.
  alert = function(row) history.add_alert(row.event, row.subject) end,
  told = function(row) history.note_told(row.event, row.sink) end,
  change = function(row) changes.add(row.destination, row.what, row.by) end,
  disabled = function(row) disabled.list(row.destination, row.at) end,
  dead_letter = dead_letters.write,
  adopted = function(row) spans.note_adopted(row.since, row.enabled) end,
  -- The main stream sends these to a partition.
  silences = silences.apply,
  release = dead_letters.release_record,
  -- These are sent when the number of partitions changes.
  packed_message = packing.unpack_message,
  packed_record = packing.unpack_record,
  packed_destination = packing.unpack_destination,
  packed_window = packing.unpack_window,
}

return function(args, bodies)
  local latest = redis.call('HGET', tokens_key, args.source) or '0'
  if tonumber(args.token) < tonumber(latest) then return {later_token = latest} end
  for i, kind in ipairs(args.token ~= latest and args.kinds or {}) do
    local data = bodies[2 * i - 1]
    if kind == 'message' then
      redis.call('XADD', context.stream, '*', 'body', bodies[2 * i], 'replay', data)
    else
      APPLY_BY_KIND[kind](cjson.decode(data), bodies[2 * i])
    end
  end
  redis.call('HSET', tokens_key, args.source, args.token)
end
