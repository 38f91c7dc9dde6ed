-- Reads a request's model and estimates its tokens. It writes the body anew, so that the provider
-- reads the same model, keeps to the estimated output, and reports the usage.

local json = require("json")

local MAX_MEMBERS = 256
local MAX_NAME_BYTES = 256
-- Envoy would leave an amount over a billion out of its call to Weir.
local MAX_OUTPUT_TOKENS = 100000000
local BYTES_PER_TOKEN = 4
-- An image or a file has far fewer tokens than its Base64 has bytes.
local MAX_ATTACHMENT_TOKENS = 2000
local ATTACHMENT_NAMES = { '"data"', '"file_data"', '"image_url"', '"url"' }

-- These members cap the output in each API. The first is added if the request has none.
local OUTPUT_CAPS = {
  chat = { "max_completion_tokens", "max_tokens" },
  responses = { "max_output_tokens" },
  messages = { "max_tokens" },
}
-- With these, a provider would work after its response has ended, or with another model.
local UNSUPPORTED = { "background", "fallbacks", "models" }

local function refuse(message)
  error({ message = message })
end

-- Returns the text of each member of an object by its name. Servers differ on which of two equal
-- names counts, and some ignore letter case, so only one spelling of each name is accepted.
local function read_object(text, what)
  local members, count = {}, 0
  local reader = json.reader({}, #text, function(name, value)
    if #name > MAX_NAME_BYTES or not name:find("^[a-z0-9_]+$") then
      refuse("The names in " .. what .. " may have only lower-case letters, digits and `_`.")
    end
    if members[name] then refuse("`" .. name .. "` is given twice.") end
    members[name], count = value, count + 1
    if count > MAX_MEMBERS then refuse("There are too many members in " .. what .. ".") end
  end)
  reader:feed(text)
  if not reader:is_whole() then refuse("Send " .. what .. " as one uncompressed JSON object.") end
  return members
end

-- Writes the members in the order of their names, so that equal requests stay equal.
local function write_object(members)
  local names, parts = {}, { "{" }
  for name in pairs(members) do names[#names + 1] = name end
  table.sort(names)
  for place, name in ipairs(names) do
    table.insert(parts, (place > 1 and ',"' or '"') .. name .. '":')
    table.insert(parts, members[name])
  end
  table.insert(parts, "}")
  return table.concat(parts)
end

local function is_given(text)
  return text ~= nil and not json.is(text, "null")
end

local function read_flag(members, name)
  local text = members[name]
  if is_given(text) and not json.is(text, "true") and not json.is(text, "false") then
    refuse("`" .. name .. "` must be true or false.")
  end
  return json.is(text, "true")
end

local function read_count(members, name, least)
  if not is_given(members[name]) then return nil end
  local count = json.count(members[name])
  if not count or count < least then
    refuse("`" .. name .. "` must be a whole number, and at least " .. least .. ".")
  end
  return count
end

-- The name is in lower case, so that another spelling gets no counter or price of its own.
local function read_model(members)
  local written = (members.model or ""):match('^%s*"([^"]*)"%s*$') or ""
  local model = #written <= MAX_NAME_BYTES and written:gsub("\\/", "/"):match("^[%w._:/@-]+$")
  if not model then refuse("`model` must be the name of a model.") end
  return model:lower()
end

local function estimate_input(body)
  local bytes = #body
  for _, name in ipairs(ATTACHMENT_NAMES) do
    local _, name_end = body:find(name, 1, true)
    while name_end do
      local first, last = body:find('^%s*:%s*"[%w+/=:;,.\\-]*"', name_end + 1)
      local length = first and last - first or 0
      bytes = bytes - math.max(length - MAX_ATTACHMENT_TOKENS * BYTES_PER_TOKEN, 0)
      _, name_end = body:find(name, (last or name_end) + 1, true)
    end
  end
  return math.ceil(bytes / BYTES_PER_TOKEN)
end

-- Returns the most output tokens that the request can get, after capping one that has no cap.
local function cap_output(members, api, default_cap)
  -- With a cap of 0, Anthropic only fills its cache. Other servers may take that for no cap.
  local least, cap = api == "messages" and 0 or 1, nil
  for _, name in ipairs(OUTPUT_CAPS[api]) do
    local count = read_count(members, name, least)
    if count then cap = math.max(cap or 0, count) end
  end
  if not cap then
    cap = default_cap
    members[OUTPUT_CAPS[api][1]] = string.format("%d", cap)
  end
  local output = cap * (read_count(members, "n", 1) or 1)
  if output > MAX_OUTPUT_TOKENS then refuse("The request asks for too many output tokens.") end
  return output
end

-- Has a streamed chat completion report its usage. Returns true if the client did not ask for that.
local function add_usage_option(members)
  local text = members.stream_options
  local options = is_given(text) and read_object(text, "`stream_options`") or {}
  local was_asked_for = read_flag(options, "include_usage")
  options.include_usage = "true"
  members.stream_options = write_object(options)
  return not was_asked_for
end

local request = {}

-- Returns the request's `model`, its `estimate`, the `body` to send on, and `hides_usage`, which
-- says that the client expects no usage event. For a bad request it raises `{ message = TEXT }`.
function request.read(body, api, default_cap)
  local has_byte_order_mark = body:sub(1, 3) == "\239\187\191"
  local members = read_object(has_byte_order_mark and body:sub(4) or body, "the body")
  for _, name in ipairs(UNSUPPORTED) do
    if is_given(members[name]) and not json.is(members[name], "false") then
      refuse("`" .. name .. "` is not supported.")
    end
  end
  local model, output = read_model(members), cap_output(members, api, default_cap)
  local hides_usage = read_flag(members, "stream") and api == "chat" and add_usage_option(members)
  return {
    model = model,
    estimate = { input = estimate_input(body), cached = 0, output = output },
    body = write_object(members),
    hides_usage = hides_usage,
  }
end

return request
