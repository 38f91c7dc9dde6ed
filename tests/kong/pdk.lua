-- Stands in for the parts of Kong's plugin development kit that the plugin uses. Anything else is
-- nil, so a new use fails here until it is added.

local RESERVED = "!*'();:@&=+$,/?%#[]"

-- As in Kong, every escape but those of reserved characters is decoded, even into invalid UTF-8.
local function normalize(path)
  path = path:gsub("%%(%x%x)", function(hex)
    local byte = string.char(tonumber(hex, 16))
    return RESERVED:find(byte, 1, true) and "%" .. hex:upper() or byte
  end)
  local segments, last = {}, nil
  for segment in path:gmatch("/([^/]*)") do
    last = segment
    if segment == ".." then
      table.remove(segments)
    elseif segment ~= "." and segment ~= "" then
      table.insert(segments, segment)
    end
  end
  if last == "" or last == "." or last == ".." then
    table.insert(segments, "")
  end
  return "/" .. table.concat(segments, "/")
end

local function from_context(name)
  return function() return ngx.ctx[name] end
end

local function set_headers(headers)
  for name, value in pairs(headers) do
    assert(type(name) == "string" and type(value) == "string", "a header must be text")
    ngx.header[name] = value
  end
end

return {
  client = {
    get_consumer = from_context("consumer"),
    get_credential = from_context("credential"),
    -- Kong too leaves trusted_ips to nginx's realip module.
    get_forwarded_ip = function() return ngx.var.remote_addr end,
  },
  ctx = setmetatable({}, {
    __index = function(_, name)
      assert(name == "plugin")
      ngx.ctx.plugin = ngx.ctx.plugin or {}
      return ngx.ctx.plugin
    end,
  }),
  log = {
    err = function(...) ngx.log(ngx.ERR, "[kong] ", ...) end,
  },
  request = {
    -- Of several headers of one name, Kong gives the first.
    get_header = function(name)
      local value = ngx.req.get_headers()[name]
      return type(value) == "table" and value[1] or value
    end,
    get_method = function() return ngx.req.get_method() end,
    get_path = function() return normalize(ngx.var.request_uri:match("^[^?]*")) end,
  },
  response = {
    get_status = function() return ngx.status end,
    set_headers = set_headers,
    -- In the access phase Kong keeps the answer for later, and never resumes the plugin.
    exit = function(status, body, headers)
      assert(type(status) == "number" and (body == nil or type(body) == "string"))
      ngx.ctx.exit = { status = status, body = body or "", headers = headers or {} }
      coroutine.yield()
    end,
  },
  router = {
    get_route = from_context("route"),
    get_service = from_context("service"),
  },
}
