-- Returns the function that writes one record of a key's value.
--
-- Stored format 1. A key's value is a run of records, in any order, with these fields:
--
--   width       how many bytes each of `used`, `first` and `second` takes: 2, 4 or 7
--   id          tells the record from the others in its key
--   ends        when all that is used has come back, and the record no longer counts
--   used        how much is used, which is never 0
--   first       two numbers whose meaning depends on the kind of record, and which each kind
--   second        calls by names of its own
--   slot_count  how many slots follow, each of which is a time and an amount
--
-- A write keeps the records that it does not know, since replicas differ during an upgrade.

local write = struct.pack

-- Returns `front` with the record after it.
return function(front, id, ends, used, first, second, slots)
  local sum, layout, width = used + first + second, LAYOUT.RECORD_2, 2
  if sum >= 2 ^ 32 then
    layout, width = LAYOUT.RECORD_7, 7
  elseif sum >= 2 ^ 16 then
    layout, width = LAYOUT.RECORD_4, 4
  end
  local slot_count = #slots / CONST.SLOT_BYTES
  return front .. write(layout, width, id, ends, used, first, second, slot_count) .. slots
end
