-- Returns the function that merges a key's value from a backup into the value that the store has.
--
-- Of two records with one id, the one that has used more stands. So nothing counts twice, however
-- often a value is merged, and nothing is lowered. A backup does not name its records' limits, so
-- their kinds are told from their fields.
--
-- Example: a window has 5 hits that come back at 10 s in the backup, and 3 at 50 s in the store.
--   The result has 2 hits that come back at 10 s, and 3 at 50 s: 5 used at first, and then 3.

local batch, loaded, changed, expiries, partly_read = ...
local read, write = struct.unpack, struct.pack
local find_record, pack_record = load_module("find_record"), load_module("pack_record")

local function new_record(ends, used, first, second, slots)
  return { ends = ends, used = used, first = first, second = second, slots = slots }
end

-- Returns a window's hits by when they come back, or nothing for a record of another kind.
local function hits_of_window(record)
  if record.first == 0 or record.second > 0 then return end
  local hits, sum = { [record.ends] = record.first }, record.first
  for at = 1, #record.slots, CONST.SLOT_BYTES do
    local ends, amount = read(LAYOUT.SLOT, record.slots, at)
    hits[ends], sum = (hits[ends] or 0) + amount, sum + amount
  end
  return sum == record.used and hits
end

-- Makes the window that has used, at every time from now on, as much as the fuller of the two.
local function merge_windows(one, other)
  local times = {}
  for ends in pairs(one) do times[#times + 1] = ends end
  for ends in pairs(other) do
    if not one[ends] then times[#times + 1] = ends end
  end
  table.sort(times)

  local window, used_in_one, used_in_other = new_record(times[#times], 0, 0, 0, ""), 0, 0
  for place = #times, 1, -1 do
    local ends = times[place]
    used_in_one, used_in_other = used_in_one + (one[ends] or 0), used_in_other + (other[ends] or 0)
    local hits = math.max(used_in_one, used_in_other) - window.used
    if place == #times then
      window.first = hits
    elseif hits > 0 then
      window.slots = write(LAYOUT.SLOT, ends, hits) .. window.slots
    end
    window.used = window.used + hits
  end
  return window
end

local function merge_records(own, copy)
  if own.used == 0 then return copy end
  local own_hits, copied_hits = hits_of_window(own), hits_of_window(copy)
  if own_hits and copied_hits then return merge_windows(own_hits, copied_hits) end
  -- A bucket's `used` is as of its last call, so the emptier bucket is the one that is full later.
  local goes_by_end = own.used == copy.used or own.second > 0
  if goes_by_end then return copy.ends > own.ends and copy or own end
  return copy.used > own.used and copy or own
end

-- Merges the value that lies in the batch from `at` up to `after`. Returns the key's new value.
return function(key, at, after, now)
  local value = changed[key] or loaded[key] or ""
  local rest, position, front, last_end = value, 1, "", 0
  while at < after do
    local width = string.byte(batch, at)
    local layout = width == 2 and LAYOUT.RECORD_2 or width == 4 and LAYOUT.RECORD_4
    local _, id, ends, used, first, second, slot_count, slots_at =
      read(layout or LAYOUT.RECORD_7, batch, at)
    at = slots_at + slot_count * CONST.SLOT_BYTES
    if ends > now then
      local copy = new_record(ends, used, first, second, string.sub(batch, slots_at, at - 1))
      local slots
      rest, position, ends, used, first, second, slots = find_record(rest, position, id, now)
      local new = merge_records(new_record(ends, used, first, second, slots), copy)
      front = pack_record(front, id, new.ends, new.used, new.first, new.second, new.slots)
      if new.ends > last_end then last_end = new.ends end
    end
  end
  if front == "" then return value end

  changed[key] = front .. string.sub(rest, position)
  if last_end > (expiries[key] or 0) then expiries[key] = last_end end
  if position <= #rest then partly_read[key] = true end
  return changed[key]
end
