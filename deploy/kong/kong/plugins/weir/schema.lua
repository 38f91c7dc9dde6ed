local typedefs = require "kong.db.schema.typedefs"
local http = require "kong.plugins.weir.http"

local function is_url(url)
  local peer, cause = http.parse_url(url)
  return peer and true, cause
end

return {
  name = "weir",
  fields = {
    { protocols = typedefs.protocols_http },
    { config = {
      type = "record",
      fields = {
        { url = {
          type = "string",
          required = true,
          default = "http://127.0.0.1:8080",
          custom_validator = is_url,
        } },
        { domain = { type = "string", required = true } },
        { token = { type = "string", referenceable = true, match = "^%g+$" } },
        { timeout = {
          type = "integer",
          required = true,
          default = 2000,
          between = { 1, 600000 },
        } },
        { on_failure = {
          type = "string",
          required = true,
          default = "open",
          one_of = { "open", "closed" },
        } },
        { tenant_from = {
          type = "string",
          required = true,
          default = "username",
          one_of = { "username", "custom_id", "consumer_id", "credential_id" },
        } },
        { tier_tag_prefix = { type = "string", required = true, default = "tier:" } },
        { tls_verify = { type = "boolean", required = true, default = true } },
        { tls_server_name = { type = "string", match = "^[%w._-]+$" } },
      },
    } },
  },
}
