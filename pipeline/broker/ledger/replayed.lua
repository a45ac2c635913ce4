-- A replayed alert may be out of date, so the record that the shard gets says how things are now.
--include ledger/health.lua

local function note_if_open(record)
  record.is_open = has_open_alert(call('HGET', health_key, record.replayed)) or nil
end
