-- Redis runs Lua 5.1, and gives each script these globals. pipeline/broker/script.py gives it `require`.
std = 'lua51'
read_globals = {'redis', 'cjson', 'struct', 'bit', 'KEYS', 'ARGV'}
max_line_length = 120
