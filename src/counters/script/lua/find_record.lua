-- Returns the function that takes one record out of a key's value. pack_record.lua has the format.

local read, byte, sub = struct.unpack, string.byte, string.sub

-- In a value that is longer than this, a search for the id is quicker than reading each record.
local LONG_VALUE = 512

-- Returns the position of the record with this id, if the id's bytes stand in the value just once,
-- between a width and a time.
local function search(value, start, id, now)
  local id_bytes = struct.pack(LAYOUT.ID, id)
  local first, last = string.find(value, id_bytes, start + 1, true)
  if not first or string.find(value, id_bytes, first + 1, true) then return end
  local width = byte(value, first - 1)
  local is_record = (width == 2 or width == 4 or width == 7) and last + 3 * width + 8 <= #value
    and math.abs(read(LAYOUT.TIME, value, last + 1) - now) <= CONST.LONGEST_WAIT
  return is_record and first - 1
end

-- Looks for the record among those from `start` on. Returns a value and the position in it from
-- which the other records lie, and then the record's fields, which are all empty if it is not there
-- or has ended. Records that have ended are dropped on the way.
return function(value, start, wanted, now)
  local length = #value
  local position = length - start > LONG_VALUE and search(value, start, wanted, now) or start
  while position <= length do
    local width = byte(value, position)
    local layout = width == 2 and LAYOUT.RECORD_2 or width == 4 and LAYOUT.RECORD_4
    local _, id, ends, used, first, second, slot_count, slots_at =
      read(layout or LAYOUT.RECORD_7, value, position)
    local after = slots_at + slot_count * CONST.SLOT_BYTES
    if id ~= wanted and ends > now then
      position = after
    else
      local slots = sub(value, slots_at, after - 1)
      if position == start then
        start, position = after, after
      else
        value = sub(value, start, position - 1) .. sub(value, after)
        start, position, length = 1, position - start + 1, #value
      end
      if ends > now then return value, start, ends, used, first, second, slots end
      if id == wanted then break end
    end
  end
  return value, start, 0, 0, 0, 0, ""
end
