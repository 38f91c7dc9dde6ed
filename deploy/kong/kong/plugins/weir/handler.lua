local cjson = require "cjson.safe"
local http = require "kong.plugins.weir.http"
local releases = require "kong.plugins.weir.releases"
local monotonic_msec = require("resty.core.time").monotonic_msec

-- Far below what Weir refuses as too large, which would count as a failure and might pass.
local MAX_TARGET_BYTES = 16 * 1024
local MAX_HEADER_BYTES = 1024
local MAX_CAUSE_BYTES = 300
-- INVALID_ARGUMENT, RESOURCE_EXHAUSTED and UNAVAILABLE, by the HTTP status that each stands for.
local GRPC_STATUSES = { [414] = "3", [429] = "8", [503] = "14" }

local Weir = {
  -- After authentication and acl (950), and beside Kong's own rate-limiting (910).
  PRIORITY = 905,
  VERSION = "0.1.0",
}

-- A field that is not set may be nil or ngx.null.
local function text(value)
  return type(value) == "string" and value ~= "" and value or nil
end

local function name_of(entity)
  return entity and (text(entity.name) or entity.id)
end

local function tier_of(consumer, prefix)
  for _, tag in ipairs(type(consumer.tags) == "table" and consumer.tags or {}) do
    if tag:sub(1, #prefix) == prefix then
      return tag:sub(#prefix + 1)
    end
  end
end

-- Returns the tenant and the tier, or nothing for a stranger.
local function identify(conf)
  local consumer, credential = kong.client.get_consumer(), kong.client.get_credential()
  -- Kong's anonymous consumer stands for every stranger, and comes with no credential.
  if not credential then
    return
  end
  -- As from ldap-auth, whose credential's ID is made from the password. The prefix keeps such a
  -- user from passing for the consumer of the same name.
  if not consumer then
    local name = text(credential.username) and credential.username:lower() or text(credential.id)
    return name and "user:" .. name
  end
  local names = {
    username = consumer.username,
    custom_id = consumer.custom_id,
    credential_id = credential.id,
  }
  return text(names[conf.tenant_from]) or consumer.id, tier_of(consumer, conf.tier_tag_prefix)
end

-- Kong decodes escapes into any bytes, and JSON carries only UTF-8.
local function escape(bytes)
  return (bytes:gsub("[^ -~]", function(byte) return ("%%%02X"):format(byte:byte()) end))
end

-- Returns Weir's decision, or nil and the cause.
local function ask(conf, call)
  local answer, cause = http.post(conf, "/v1/acquire", cjson.encode(call))
  if not answer then
    return nil, cause
  end
  -- The status alone is not enough: a proxy or a wrong port can also say 200 or 429.
  local decision = cjson.decode(answer.body)
  if type(decision) == "table" then
    decision.headers = type(decision.headers) == "table" and decision.headers or {}
    if answer.status == 200 and decision.allowed == true
      or answer.status == 429 and decision.allowed ~= true and text(decision.problem) then
      return decision
    end
  end
  local said = answer.body:sub(1, MAX_CAUSE_BYTES):gsub("%s+$", "")
  return nil, ("status %d: %s"):format(answer.status, escape(said))
end

local logged, logged_in = {}, nil

-- Each line at most once a second, so that an outage does not fill the disk.
local function log(line)
  if logged_in ~= ngx.time() then
    logged, logged_in = {}, ngx.time()
  end
  if not logged[line] then
    logged[line] = true
    -- Outside a timer nginx would add the request line, whose query may hold an API key.
    ngx.timer.at(0, function() kong.log.err(line) end)
  end
end

local function log_lost_release(conf, cause)
  log(("a release did not reach Weir at %s: %s"):format(conf.url, cause))
end

local function header(name)
  local value = kong.request.get_header(name)
  return value and escape(value:sub(1, MAX_HEADER_BYTES))
end

-- `problem` is a problem document. A gRPC client would take it for a broken connection, so it gets
-- a gRPC status with the `message` instead.
local function refuse(status, problem, message, headers)
  headers = headers or {}
  local content_type = header("content-type") or ""
  if content_type:find("application/grpc", 1, true) ~= 1 then
    headers["content-type"] = "application/problem+json"
    return kong.response.exit(status, problem, headers)
  end
  headers["content-type"], headers["grpc-status"] = content_type, GRPC_STATUSES[status]
  headers["grpc-message"] = escape((message:gsub("%%", "%%25")))
  return kong.response.exit(200, nil, headers)
end

local function fail(status, title)
  return refuse(status, cjson.encode({ title = title, status = status }), title)
end

function Weir.access(_, conf)
  -- The path that Kong routed by, with its dot segments resolved.
  local method, path = kong.request.get_method(), kong.request.get_path()
  -- Cutting it short could hide its endpoint.
  if #method + #path > MAX_TARGET_BYTES then
    return fail(414, "URI Too Long")
  end

  local tenant, tier = identify(conf)
  local attributes = {
    tenant = tenant,
    tier = tier,
    remote_address = kong.client.get_forwarded_ip(),
    method = method,
    path = escape(path),
    route = name_of(kong.router.get_route()),
    service = name_of(kong.router.get_service()),
    request_id = header("x-request-id") or ngx.var.request_id,
    cors_origin = header("origin"),
    cors_preflight = header("access-control-request-method"),
  }
  -- nginx makes this ID at random, whatever the request's headers say.
  local call = { domain = conf.domain, attributes = attributes, lease = ngx.var.request_id }
  local decision, cause = ask(conf, call)
  -- Weir may have granted a lease whose answer came too late.
  if decision and decision.expectsRelease == true or cause == "timeout" then
    kong.ctx.plugin.to_release = call
  end

  if not decision then
    log(("no decision from Weir at %s, failing %s: %s"):format(conf.url, conf.on_failure, cause))
    if conf.on_failure == "closed" then
      return fail(503, "Service Unavailable")
    end
  elseif decision.allowed == true then
    kong.ctx.plugin.headers = decision.headers
  else
    return refuse(429, decision.problem, text(decision.detail) or "", decision.headers)
  end
  kong.ctx.plugin.admitted_at = monotonic_msec()
end

-- Set now, they replace the app's headers of the same names. Set earlier, they would join them.
function Weir.header_filter()
  local headers = kong.ctx.plugin.headers
  if headers then
    kong.response.set_headers(headers)
  end
end

-- Frees the request's place under `concurrent` limits, and tells those with `count` its status.
-- Pools with `adapt` also learn its duration, where 0 would mean unknown.
function Weir.log(_, conf)
  local call, admitted_at = kong.ctx.plugin.to_release, kong.ctx.plugin.admitted_at
  if call then
    call.status = kong.response.get_status()
    call.durationMs = admitted_at and math.max(monotonic_msec() - admitted_at, 1)
    releases.add(conf, cjson.encode(call), log_lost_release)
  end
end

return Weir
