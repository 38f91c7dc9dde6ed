-- Stands in for Kong's core: it reads kong.yml, checks settings against the plugin's schema, does
-- what key-auth would, and runs the plugin's phases.

local lyaml = require "lyaml"

rawset(_G, "kong", require "pdk")

local handler = require "kong.plugins.weir.handler"
-- As in Konnect, the schema has no `require`.
local schema_file = assert(package.searchpath("kong.plugins.weir.schema", package.path))
local schema = setfenv(assert(loadfile(schema_file)), { tonumber = tonumber })()

local function find(list, key, value)
  for _, item in ipairs(list) do
    if item[key] == value then
      return item
    end
  end
end

local function always() return true end

-- A rule that the schema uses and this lacks is an error, so that none goes unchecked.
local RULES = {
  default = always,
  required = always,
  type = function(value, kind)
    return kind == "integer" and type(value) == "number" and value % 1 == 0 or type(value) == kind
  end,
  between = function(value, range) return range[1] <= value and value <= range[2] end,
  match = string.match,
  one_of = function(value, choices)
    for _, choice in ipairs(choices) do
      if choice == value then
        return true
      end
    end
  end,
  custom_validator = function(value, validator) return validator(value) end,
}

-- Later layers win, and all win over the schema's defaults.
local function configure(...)
  local conf, fields = {}, {}
  for _, entry in ipairs(schema.fields[#schema.fields].config.fields) do
    local name, field = next(entry)
    fields[name], conf[name] = field, field.default
  end
  for _, layer in ipairs({ ... }) do
    for name, value in pairs(layer) do
      conf[name] = value
    end
  end
  for name, field in pairs(fields) do
    assert(conf[name] ~= nil or not field.required, name .. " is required")
  end
  for name, value in pairs(conf) do
    for rule, argument in pairs(assert(fields[name], name .. " is not in the schema")) do
      assert(RULES[rule](value, argument), name .. " fails its rule " .. rule)
    end
  end
  return setmetatable(conf, {
    __index = function(_, name) assert(fields[name], name .. " is not in the schema") end,
  })
end

-- Whether the schema must accept each of these.
local URLS = {
  ["http://weir"] = true,
  ["https://weir-1.example:8443/"] = true,
  ["http://[::1]:8080"] = true,
  ["http://weir:"] = false,
  ["http://weir:70000"] = false,
  ["http://weir/v1"] = false,
  ["http://user:password@weir"] = false,
  ["weir:8080"] = false,
}

local gateway = {}
local sample, common

-- `settings` go on top of those in the file, for every location.
function gateway.init(kong_yml, settings)
  local file = assert(io.open(kong_yml))
  sample, common = lyaml.load(file:read("*a")), settings
  file:close()
  configure(find(sample.plugins, "name", schema.name).config)
  for url, is_valid in pairs(URLS) do
    assert(pcall(configure, { domain = "api", url = url }) == is_valid, url)
  end
  for c, consumer in ipairs(sample.consumers) do
    consumer.id = consumer.id or "consumer-" .. c
    for k, credential in ipairs(consumer.keyauth_credentials or {}) do
      credential.id = ("credential-%d-%d"):format(c, k)
    end
  end
end

local function key_auth()
  local conf = find(sample.plugins, "name", "key-auth").config
  local name = conf.key_names[1]
  local key = ngx.var["http_" .. name] or ngx.var["arg_" .. name]
  for _, consumer in ipairs(sample.consumers) do
    local credential = find(consumer.keyauth_credentials or {}, "key", key)
    if credential then
      return consumer, credential
    end
  end
  return find(sample.consumers, "id", conf.anonymous)
end

-- A location may give `config`, a `consumer` and `credential` in place of key-auth's, and a
-- `route` and `service` in place of the sample's.
function gateway.access(location)
  local ctx = ngx.ctx
  if location.consumer or location.credential then
    ctx.consumer, ctx.credential = location.consumer, location.credential
  else
    ctx.consumer, ctx.credential = key_auth()
  end
  if location.route then
    ctx.route, ctx.service = location.route, location.service
  else
    ctx.route, ctx.service = sample.services[1].routes[1], sample.services[1]
  end
  local from_file = find(sample.plugins, "name", schema.name).config
  local conf = configure(from_file, common, location.config or {})

  -- nginx holds no reference to a running coroutine, and crashes if it is collected.
  ctx.phase = coroutine.create(handler.access)
  assert(coroutine.resume(ctx.phase, handler, conf))
  ctx.conf = conf
  if ctx.exit then
    ngx.status = ctx.exit.status
    kong.response.set_headers(ctx.exit.headers)
    ngx.header["Content-Length"] = #ctx.exit.body
    ngx.print(ctx.exit.body)
    return ngx.exit(ctx.exit.status)
  end
end

function gateway.header_filter()
  if ngx.ctx.conf then
    handler:header_filter(ngx.ctx.conf)
  end
end

function gateway.log()
  if ngx.ctx.conf then
    handler:log(ngx.ctx.conf)
  end
end

return gateway
