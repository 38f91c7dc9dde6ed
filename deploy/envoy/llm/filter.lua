-- The gateway's Lua filter. It writes the dynamic metadata `llm`, which envoy.yaml sends to Weir:
--
--   model                     the model that the request names
--   authorization, x-api-key  the client's key, which the provider's key replaces in the headers
--   due                       the amount of each meter that the call pays if it ends now
--   measured                  the same, but with zeros in place of an estimate
--
-- Envoy does not call Lua when a client leaves, so the amounts are kept up to date all along.

local request, sse, usage = require("request"), require("sse"), require("usage")

local NAMESPACE = "llm"
local NO_TOKENS = { input = 0, cached = 0, output = 0 }

local function set(handle, key, value)
  handle:streamInfo():dynamicMetadata():set(NAMESPACE, key, value)
end

-- The amounts are text, because Envoy would print a large number rounded.
local function set_cost(handle, tokens, is_measured)
  local function amounts(of)
    local texts = { unmeasured = is_measured and "0" or "1" }
    for meter, amount in pairs(of) do texts[meter] = string.format("%d", amount) end
    return texts
  end
  set(handle, "due", amounts(tokens))
  set(handle, "measured", amounts(is_measured and tokens or NO_TOKENS))
end

local function text_of(buffer)
  return buffer and buffer:getBytes(0, buffer:length()) or ""
end

-- Both OpenAI's and Anthropic's SDKs can read this body.
local function respond_with_error(handle, status, kind, message)
  local body = '{"type":"error","error":{"type":"%s","message":"%s"}}'
  local headers = { [":status"] = status, ["content-type"] = "application/json" }
  handle:respond(headers, body:format(kind, message))
end

function envoy_on_request(handle)
  local api = handle:metadata():get("api")
  if not api then return end
  local body = handle:body()
  -- After an error in a script, Envoy would send the request on.
  local is_read, result = pcall(function()
    return request.read(text_of(body), api, handle:metadata():get("default_max_tokens"))
  end)
  if not is_read and type(result) == "table" then
    return respond_with_error(handle, "400", "invalid_request_error", result.message)
  elseif not is_read then
    handle:logErr(result)
    return respond_with_error(handle, "500", "api_error", "The gateway failed to read the request.")
  end

  local headers = handle:headers()
  body:setBytes(result.body)
  -- Some servers would take a model from the query.
  headers:replace(":path", headers:get(":path"):match("^[^?]*"))
  set(handle, "hides_usage", result.hides_usage)
  set_cost(handle, result.estimate, false)
  set(handle, "model", result.model)
  -- The key comes last, so that after any error above, Weir refuses the request for having none.
  for _, name in ipairs({ "authorization", "x-api-key" }) do
    -- Metadata must be valid UTF-8.
    set(handle, name, (headers:get(name) or ""):match("^[ -~]*$") or "")
  end
end

local function read_stream(handle, tracker, hides_usage)
  local read = sse.reader(
    function(data) tracker:feed(data) end,
    function() return tracker:end_event() end
  )
  if hides_usage then handle:headers():remove("content-length") end
  for chunk in handle:bodyChunks() do
    local without_usage = read(text_of(chunk))
    if hides_usage then chunk:setBytes(without_usage) end
  end
end

function envoy_on_response(handle)
  local call, headers = handle:streamInfo():dynamicMetadata():get(NAMESPACE), handle:headers()
  if not call then return end
  if not headers:get(":status"):find("^2") then return set_cost(handle, NO_TOKENS, true) end
  -- The provider was asked not to compress. If it does so anyway, the estimate stands.
  if (headers:get("content-encoding") or "identity") ~= "identity" then return end

  local api, max_output = handle:metadata():get("api"), tonumber(call.due.output)
  local tracker = usage.tracker(api, max_output, function(...) set_cost(handle, ...) end)
  if (headers:get("content-type") or ""):lower():find("^text/event%-stream") then
    read_stream(handle, tracker, call.hides_usage)
  else
    for chunk in handle:bodyChunks() do tracker:feed(text_of(chunk)) end
  end
  tracker:end_event()
end
