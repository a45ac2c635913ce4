-- An entry's record: its verdict, and how far each sink has got.

local record_prefix = prefix .. 'r:'

-- Most records are a bare message id: no alert, no history. The rest are JSON.
local function is_plain(text) return string.byte(text) ~= 123 end

local function plain_record(id) return {id = id, at = tonumber(string.match(id, '^%d+'))} end

local function decode_record(text)
  if not text then return nil end
  return is_plain(text) and plain_record(text) or cjson.decode(text)
end

local function load_record(key) return decode_record(call('GET', record_prefix .. key)) end

local function save_record(key, record) call('SET', record_prefix .. key, cjson.encode(record)) end
