-- Says who is calling the script, and on which stream. `_Context` in script.py names the fields.

local context = cjson.decode(ARGV[1])
context.stream = KEYS[1]
context.dead_stream = KEYS[2]
return context
