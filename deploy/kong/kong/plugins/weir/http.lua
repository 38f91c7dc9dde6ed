-- Just enough HTTP/1.1 to ask Weir, or a TLS proxy in front of it. It is written on nginx's own
-- sockets so that one deadline covers the whole exchange, and so that tests run what Kong runs.

-- Less than Weir's 120 s, so that this side is the one to close.
local IDLE_MS = 60000
local MAX_BODY_BYTES = 1024 * 1024
local GONE = { ["closed"] = true, ["connection reset by peer"] = true, ["broken pipe"] = true }

local http = {}

-- The schema has checked the URL. It has no user or password, so it is safe to log.
local function parse_url(url)
  local scheme, authority = url:match("^(https?)://([^/]+)")
  local host, port = authority:match("^(.-):(%d+)$")
  local tls = scheme == "https"
  port = port and tonumber(port) or tls and 443 or 80
  return { tls = tls, host = host or authority, port = port, authority = authority }
end

-- Calls a socket's method with the time that is left, and raises its error.
local function step(link, method, ...)
  local left = math.ceil((link.deadline - ngx.now()) * 1000)
  if left <= 0 then
    error("timeout", 0)
  end
  link.socket:settimeout(left)
  local result, cause = link.socket[method](link.socket, ...)
  return result or error(cause, 0)
end

local function connect(link, peer, conf)
  local name = conf.tls_server_name or peer.host
  -- A connection that was not verified must not serve a route that verifies.
  local pool = table.concat({ "weir", conf.url, name, tostring(conf.tls_verify) }, " ")
  step(link, "connect", peer.host, peer.port, { pool = pool })
  link.reused = link.socket:getreusedtimes() > 0
  if peer.tls and not link.reused then
    step(link, "sslhandshake", false, name, conf.tls_verify)
  end
end

local function read_headers(link)
  local headers = {}
  while true do
    local line = step(link, "receive", "*l")
    if line == "" then
      return headers
    end
    local name, value = line:lower():match("^([^:]+):%s*(.-)%s*$")
    headers[name or ""] = value
  end
end

local function checked_size(size, so_far)
  if not size or so_far + size > MAX_BODY_BYTES then
    error("the answer's length is missing or too large", 0)
  end
  return size
end

local function read_body(link, headers)
  if headers["transfer-encoding"] ~= "chunked" then
    local size = tonumber((headers["content-length"] or ""):match("^%d+$"))
    return step(link, "receive", checked_size(size, 0))
  end
  local body = ""
  while true do
    local digits = step(link, "receive", "*l"):match("^%x+")
    local size = checked_size(digits and tonumber("0x" .. digits), #body)
    if size == 0 then
      read_headers(link)
      return body
    end
    body = body .. step(link, "receive", size + 2):sub(1, size)
  end
end

local function exchange(link, conf, path, json)
  local peer = parse_url(conf.url)
  connect(link, peer, conf)
  step(link, "send", {
    "POST ", path, " HTTP/1.1\r\nHost: ", conf.tls_server_name or peer.authority,
    -- So that Weir refuses a paced call that it would have to hold for longer.
    "\r\nWeir-Timeout: ", conf.timeout, "ms",
    conf.token and "\r\nWeir-Token: " .. conf.token or "",
    "\r\nContent-Type: application/json\r\nContent-Length: ", #json, "\r\n\r\n", json,
  })
  local minor, status = step(link, "receive", "*l"):match("^HTTP/1%.([01]) (%d%d%d)")
  link.answered = true
  if not status then
    error("the answer is not HTTP/1", 0)
  end
  local headers = read_headers(link)
  local body = read_body(link, headers)
  if minor == "1" and not (headers.connection or ""):find("close", 1, true) then
    link.socket:setkeepalive(IDLE_MS)
  else
    link.socket:close()
  end
  return { status = tonumber(status), body = body }
end

-- Returns { status, body }, or nil and the cause.
function http.post(conf, path, json)
  ngx.update_time()
  local deadline = ngx.now() + conf.timeout / 1000
  for attempt = 1, 2 do
    local link = { socket = ngx.socket.tcp(), deadline = deadline }
    local ok, result = pcall(exchange, link, conf, path, json)
    if ok then
      return result
    end
    link.socket:close()
    -- A replica that stops may close an idle connection just as it is taken from the pool.
    if attempt == 2 or not link.reused or link.answered or not GONE[result] then
      return nil, tostring(result)
    end
  end
end

return http
