-- Redis runs Lua 5.1, and gives a script these globals.
std = "lua51"
read_globals = { "ARGV", "KEYS", "redis", "struct" }
max_line_length = 100
