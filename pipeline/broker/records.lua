-- Loads and saves an entry's record, which holds its verdict and how far each sink has got.
-- pipeline/flow/record.py names the fields.
local context = require('broker.context')

local records = {prefix = context.prefix .. 'r:'}

local OPENING_BRACE = string.byte('{')

-- Most entries raise no alert and need no retry, so their record is only their message id. Any
-- other record is JSON.
function records.is_bare_id(text) return string.byte(text) ~= OPENING_BRACE end

function records.new(message_id)
  return {id = message_id, at = tonumber(string.match(message_id, '^%d+'))}
end

function records.decode(text)
  return records.is_bare_id(text) and records.new(text) or cjson.decode(text)
end

function records.load(key)
  local text = redis.call('GET', records.prefix .. key)
  return text and records.decode(text) or nil
end

function records.save(key, record) redis.call('SET', records.prefix .. key, cjson.encode(record)) end

function records.delete(key) redis.call('DEL', records.prefix .. key) end

function records.exists(key) return redis.call('EXISTS', records.prefix .. key) == 1 end

function records.expire(key, ms) redis.call('PEXPIRE', records.prefix .. key, ms) end

-- Returns a negative number until the entry is acked, which is when its record gets a TTL.
function records.ttl_ms(key) return redis.call('PTTL', records.prefix .. key) end

-- Returns how far one sink has got with the entry, or nil if nothing is recorded for that sink.
function records.progress(record, sink) return record and record.sinks and record.sinks[sink] end

return records
