-- Returns the function that takes one record out of a key's value. pack_record.lua has the format.

local read, byte, sub = struct.unpack, string.byte, string.sub

-- Looks for the record among those from `start` on. Returns a value and the position in it from
-- which the other records lie, and then the record's fields, which are all empty if it is not there
-- or has ended. Records that have ended are dropped on the way.
return function(value, start, wanted, now)
  local position, length = start, #value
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
