-- Works out what a response costs, from its events. A response that is not streamed is one event.
--
-- A number counts only at its own place in the JSON. So neither a model's text nor a tool's
-- arguments can pass for usage.

local json = require("json")

local MAX_VALUE_BYTES = 256

local function set_of(list)
  local set = {}
  for _, item in ipairs(list) do set[item] = true end
  return set
end

-- These are the objects that hold usage or an error.
local ENTERED = set_of({
  "error", "usage", "usage.prompt_tokens_details", "usage.input_tokens_details",
  "message", "message.usage",
  "response", "response.error", "response.usage", "response.usage.input_tokens_details",
})
local COUNTS = set_of({
  "prompt_tokens", "prompt_tokens_details.cached_tokens", "completion_tokens",
  "input_tokens", "input_tokens_details.cached_tokens", "output_tokens",
  "cache_creation_input_tokens", "cache_read_input_tokens",
})
local OUTPUT = set_of({ "choices", "delta", "item", "output" })
local ERRORS = set_of({ "error", "response.error" })
local ERROR_KINDS = set_of({ "code", "error.code", "error.type", "response.error.code" })
-- An error is the provider's own fault if its type or code contains one of these.
local PROVIDER_FAULTS = { "server", "api_error", "overloaded", "rate_limit", "timeout" }

-- OpenAI's count of the input includes the tokens that were read from the cache.
local function openai_tokens(input, output)
  return function(counts)
    local all = counts[input] or 0
    local cached = math.min(counts[input .. "_details.cached_tokens"] or 0, all)
    return { input = all - cached, cached = cached, output = counts[output] }
  end
end

-- These turn each API's counts into Weir's meters.
local TOKENS = {
  chat = openai_tokens("prompt_tokens", "completion_tokens"),
  responses = openai_tokens("input_tokens", "output_tokens"),
  -- Anthropic's count of the input leaves out both the reads and the writes of the cache.
  messages = function(counts)
    return {
      input = (counts.input_tokens or 0) + (counts.cache_creation_input_tokens or 0),
      cached = counts.cache_read_input_tokens or 0,
      output = counts.output_tokens,
    }
  end,
}

-- Notes what one member says about its event.
local function read_member(event, path, text)
  local count_name = path:match("usage%.(.+)")
  if COUNTS[count_name] then
    event.counts[count_name] = json.count(text)
  elseif OUTPUT[path] then
    event.has_output = event.has_output or not text:find("^%s*%[%s*%]")
  elseif ERRORS[path] then
    event.is_error = event.is_error or not json.is(text, "null")
  elseif ERROR_KINDS[path] then
    for _, fault in ipairs(PROVIDER_FAULTS) do
      event.blames_provider = event.blames_provider or text:lower():find(fault, 1, true)
    end
  elseif path == "type" then
    event.type = text:match('"(.*)"')
    event.is_error = event.is_error or event.type == "error"
  end
end

local Tracker = {}
Tracker.__index = Tracker

function Tracker:start_event()
  local event = { counts = {} }
  self.event = event
  self.reader = json.reader(ENTERED, MAX_VALUE_BYTES, function(path, text)
    read_member(event, path, text)
  end)
end

-- Reads the next piece of the current event's JSON.
function Tracker:feed(text)
  self.reader:feed(text)
end

-- Counts are totals so far, so a later one replaces an earlier one.
function Tracker:take_counts(event)
  for name, count in pairs(event.counts) do self.counts[name] = count end
  local tokens = TOKENS[self.api](self.counts)
  -- Some servers send zeros until they know the counts.
  if tokens.input + tokens.cached == 0 then return end
  local is_measured = tokens.output ~= nil and event.type ~= "message_start"
  if not is_measured then tokens.output = self.max_output end
  self.on_cost(tokens, is_measured)
end

-- Ends the current event. Returns true if it holds usage and no output.
function Tracker:end_event()
  local event, is_whole = self.event, self.reader:is_whole()
  self:start_event()
  if not is_whole or self.is_free then return false end

  self.has_output = self.has_output or event.has_output
  -- A client can provoke other errors, such as a content filter's, once it has its answer.
  self.is_free = event.is_error and (event.blames_provider or not self.has_output)
  if self.is_free then
    self.on_cost({ input = 0, cached = 0, output = 0 }, true)
  elseif next(event.counts) then
    self:take_counts(event)
    return not event.has_output and not event.is_error
  end
  return false
end

local usage = {}

-- Returns a tracker for one response. It calls `on_cost(tokens, is_measured)` whenever it learns
-- more of the cost. Until that is measured, `max_output` stands for the output.
function usage.tracker(api, max_output, on_cost)
  local tracker = { api = api, max_output = max_output, on_cost = on_cost, counts = {} }
  setmetatable(tracker, Tracker):start_event()
  return tracker
end

return usage
