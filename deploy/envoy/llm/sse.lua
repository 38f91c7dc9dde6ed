-- Reads a stream of server-sent events, which may be cut into chunks at any byte.

local DATA_FIELD = "data:"
-- An event that is longer than this is passed on before its end, and so cannot be dropped.
local MAX_HELD_BYTES = 16384

local sse = {}

-- Returns a function that takes each chunk in turn. It calls `on_data(text)` with each piece of an
-- event's data, and `on_end()` after the event. It returns the stream's text without the events for
-- which `on_end` has returned true, and keeps an unfinished event for the next chunk.
function sse.reader(on_data, on_end)
  local line_start, last_ending, held = "", "", ""
  local has_ended, is_dropped, is_partly_passed = false, false, false

  local function read_line_part(text, ending)
    local missing = #DATA_FIELD - #line_start
    line_start = line_start .. text:sub(1, missing)
    if line_start == DATA_FIELD then on_data(text:sub(missing + 1)) end
    has_ended = ending ~= "" and line_start == ""
    is_dropped = has_ended and on_end() and not is_partly_passed
    if ending ~= "" then line_start = "" end
  end

  return function(chunk)
    local passed, at = {}, 1
    while at <= #chunk do
      local text, ending = chunk:match("^([^\r\n]*)(\r?\n?)", at)
      local is_rest_of_crlf = last_ending == "\r" and text == "" and ending == "\n"
      if not is_rest_of_crlf then read_line_part(text, ending) end
      at, last_ending, held = at + #text + #ending, ending, held .. text .. ending
      if has_ended or #held > MAX_HELD_BYTES then
        if not is_dropped then passed[#passed + 1] = held end
        held, is_partly_passed = "", not has_ended
      end
    end
    return table.concat(passed)
  end
end

return sse
