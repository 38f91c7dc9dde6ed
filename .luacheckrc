-- Redis runs Lua 5.1, and gives a script these globals. `modules` is ours.
std = "lua51"
read_globals = { "ARGV", "KEYS", "modules", "redis", "struct" }
max_line_length = 100
