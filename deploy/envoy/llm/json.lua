-- Reads the members of a JSON object that arrives in pieces. Envoy's Lua has no JSON library, and a
-- usual one would need the whole text in memory.

local byte, min = string.byte, math.min
local QUOTE, BACKSLASH = byte('"'), byte("\\")

-- This says what each byte is outside a string. A byte that JSON does not allow there is missing,
-- so comments and single quotes cannot hide a member that a lenient server would see.
local MARKS = {}
for code = 0, 127 do
  local character = string.char(code)
  if character:find('[{}%[%]:,"]') then MARKS[code] = character end
  if character:find("[%w+.%- \t\r\n]") then MARKS[code] = "plain" end
end
local NESTING = { ["{"] = 1, ["["] = 1, ["}"] = -1, ["]"] = -1, [":"] = 0, [","] = 0 }

local Reader = {}
Reader.__index = Reader

-- Adds a part of the text to the name or value that is being read.
function Reader:keep(text, first, last)
  self.kept = self.kept .. text:sub(first, min(last, first + self.max_length - #self.kept - 1))
end

-- Acts on the punctuation that ends a name or a value. Returns false if it is out of place.
function Reader:punctuate(mark)
  local text, path, open = self.kept, self.path, self.open
  self.kept, self.path, self.enters = "", nil, false
  if mark == "{" then
    open[#open + 1] = path or ""
    return not text:find("%S")
  elseif #open == 0 or mark == "]" then
    return false
  elseif mark == ":" then
    local name = text:match('^%s*"([^"]*)"%s*$')
    if path or not name then return false end
    self.path = #open == 1 and name or open[#open] .. "." .. name
    self.enters = self.entered[self.path]
    return true
  end

  if path then
    self.on_member(path, text)
  elseif mark == "," or text:find("%S") then
    return false
  end
  if mark == "}" then
    self.path = table.remove(open)
    self.has_ended = #open == 0
  end
  return true
end

-- Reads the next piece. It goes byte by byte, because LuaJIT compiles such a loop and no pattern.
function Reader:feed(text)
  if self.is_invalid then return end
  local in_string, is_escaped, skipped, first = self.in_string, self.is_escaped, self.skipped, 1
  for at = 1, #text do
    local code = byte(text, at)
    if is_escaped then
      is_escaped = false
    elseif in_string then
      if code == BACKSLASH then is_escaped = true elseif code == QUOTE then in_string = false end
    elseif code == QUOTE then
      in_string = true
    elseif MARKS[code] ~= "plain" then
      local mark = MARKS[code]
      if mark and (skipped > 0 or mark == "[" or mark == "{" and not self.enters) then
        skipped = skipped + NESTING[mark]
      else
        self:keep(text, first, at - 1)
        first = at + 1
        self.is_invalid = not (mark and self:punctuate(mark))
        if self.is_invalid then return end
      end
    end
  end
  self:keep(text, first, #text)
  self.in_string, self.is_escaped, self.skipped = in_string, is_escaped, skipped
end

-- Says whether the text so far is one object, with nothing after it.
function Reader:is_whole()
  return self.has_ended and not self.is_invalid and not self.kept:find("%S")
end

local json = {}

-- Returns a reader that calls `on_member(path, text)` for each member of the object, and of the
-- objects within it whose paths are keys of `entered`. A path is like `usage.input_tokens`. The
-- text is the value as it is written, cut to `max_length` bytes, or blank for an entered object.
function json.reader(entered, max_length, on_member)
  return setmetatable({
    entered = entered, max_length = max_length, on_member = on_member,
    -- These are the paths of the entered objects that have yet to end.
    open = {},
    -- This counts the arrays and other objects that have yet to end.
    skipped = 0,
    kept = "", enters = true, in_string = false, is_escaped = false,
  }, Reader)
end

-- Says whether a value's text is this word, such as `null`.
function json.is(text, word)
  return text ~= nil and text:match("^%s*(%a+)%s*$") == word
end

-- Returns the number that a value's text holds, or nil if that is not a whole number from 0 up.
function json.count(text)
  return tonumber(text:match("^%s*(%d+)%s*$") or text:match("^%s*(%d+)%.0%s*$") or "")
end

return json
