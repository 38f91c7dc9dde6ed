-- Konnect takes this file alone, so it may load no other.

local HTTP_PROTOCOLS = { "grpc", "grpcs", "http", "https" }

local function is_url(url)
  local port = url:match("^https?://[%w._-]+(:?%d*)/?$")
    or url:match("^https?://%[[%x:.]+%](:?%d*)/?$")
  local number = port and tonumber(port:match("^:(%d+)$") or "")
  if port == "" or number and number >= 1 and number <= 65535 then
    return true
  end
  return nil, "expected http://HOST[:PORT] or https://HOST[:PORT]"
end

return {
  name = "weir",
  fields = {
    { protocols = {
      type = "set",
      required = true,
      default = HTTP_PROTOCOLS,
      elements = { type = "string", one_of = HTTP_PROTOCOLS },
    } },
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
