-- Redis runs Lua 5.1, and gives a script these globals. The others are ours; see source.rs.
std = "lua51"
read_globals = {
  "ARGV", "KEYS", "redis", "struct", "load_module",
  "ACTION", "CAUSE", "COMPANION", "CONST", "ENTRY", "KIND", "LAYOUT", "OP", "PROBLEM", "SHARING",
  "WAIT",
}
max_line_length = 100

-- Kong runs LuaJIT inside nginx, and gives a plugin `kong`.
local kong = {
  std = "ngx_lua",
  new_read_globals = {
    kong = { other_fields = true, fields = { ctx = { other_fields = true, read_only = false } } },
  },
}
files["deploy/kong"] = kong
files["tests/kong"] = kong

-- wrk runs LuaJIT, and calls these functions of its script.
files["benches"] = { read_globals = { "wrk" }, globals = { "done", "init", "request" } }

-- Envoy runs LuaJIT, and calls these two functions of a filter.
files["deploy/envoy"] = {
  std = "luajit",
  new_read_globals = {},
  globals = { "envoy_on_request", "envoy_on_response" },
}
