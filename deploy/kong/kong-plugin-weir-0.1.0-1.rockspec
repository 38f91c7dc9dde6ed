package = "kong-plugin-weir"
version = "0.1.0-1"

-- For `luarocks make` in this folder, which fetches nothing.
source = { url = "file://." }

description = {
  summary = "Asks Weir whether a request is within its rate limits",
  license = "Apache-2.0",
}

build = {
  type = "builtin",
  modules = {
    ["kong.plugins.weir.handler"] = "kong/plugins/weir/handler.lua",
    ["kong.plugins.weir.http"] = "kong/plugins/weir/http.lua",
    ["kong.plugins.weir.releases"] = "kong/plugins/weir/releases.lua",
    ["kong.plugins.weir.schema"] = "kong/plugins/weir/schema.lua",
  },
}
