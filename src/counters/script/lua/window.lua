-- The sliding window: never more than the limit's size in any stretch of its period.
--
-- Hits are grouped into slots of 1/32 of the period, and all hits of a slot come back one period
-- after its last hit. So a counter stays small however many hits it has, and no hit comes back
-- early. The newest slot is `ends` and `newest_hits`. `slots` has the others, oldest first.
--
-- Example: 10 per 32 s, so a slot is 1 s wide.
--   at 0.2 s  4 hits   used 4    newest: 4 hits, back at 32.2 s
--   at 0.7 s  1 hit    used 5    newest: 5 hits, back at 32.7 s
--   at 9.0 s  5 hits   used 10   slots: 5 hits, back at 32.7 s; newest: 5 hits, back at 41.0 s
--   at 20.0 s 1 hit is refused, and told to wait 12.7 s.

local wants_all = ...

-- Drops the hits that have come back by now, and adds `amount`. It comes back at `due`, which is by
-- default one period from now. Returns the counter's fields, and then any PROBLEM.
local function advance(limit, now, amount, ends, used, newest_hits, _, slots, due)
  if slots ~= "" then
    local at = 1
    repeat
      local slot_ends, hits, after = struct.unpack(LAYOUT.SLOT, slots, at)
      if slot_ends > now then break end
      used, at = used - hits, after
    until at > #slots
    if at > 1 then slots = string.sub(slots, at) end
  end

  local latest = now + limit.period
  due = due or latest
  if amount > 0 and due > ends then
    local slot_starts = due - due % limit.slot_width
    if used > 0 and ends < slot_starts then
      slots, newest_hits = slots .. struct.pack(LAYOUT.SLOT, ends, newest_hits), 0
    end
    ends = due
  end
  return ends, used + amount, newest_hits + amount, 0, slots, ends > latest and PROBLEM.IN_FUTURE
end

-- A plain call needs no more. counters.lua says what the other functions are for.
if not wants_all then return advance end

local read, write, sub = struct.unpack, struct.pack, string.sub
local window = { advance = advance, first = "newest_hits" }

-- Gathers the slots that end more than a period from now into one that ends then.
function window.rewind(counter, limit, now)
  local slots, latest = counter.slots, now + limit.period
  for at = #slots - CONST.SLOT_BYTES + 1, 1, -CONST.SLOT_BYTES do
    local ends, hits = read(LAYOUT.SLOT, slots, at)
    if ends < latest then break end
    counter.slots, counter.newest_hits = sub(slots, 1, at - 1), counter.newest_hits + hits
  end
  counter.ends = latest
end

function window.free_at(counter, _, amount)
  if amount == counter.used then return counter.ends end
  for at = 1, #counter.slots, CONST.SLOT_BYTES do
    local ends, hits = read(LAYOUT.SLOT, counter.slots, at)
    amount = amount - hits
    if amount <= 0 then return ends end
  end
  return counter.ends
end

-- Finds by halving the position of the first slot that lasts until `time`. There may be none.
local function first_slot_until(slots, time)
  local low, high = 0, #slots / CONST.SLOT_BYTES
  while low < high do
    local middle = (low + high - (low + high) % 2) / 2
    if read(LAYOUT.SLOT, slots, middle * CONST.SLOT_BYTES + 1) < time then
      low = middle + 1
    else
      high = middle
    end
  end
  return low * CONST.SLOT_BYTES + 1
end

-- Takes the hits from the slot that the charge went into, or else from the newest slots.
function window.refund(counter, _, now, amount, charge)
  if charge and charge.ends <= now then return end
  local is_in_one_slot = charge and charge.used > 0
  local slots = counter.slots .. write(LAYOUT.SLOT, counter.ends, counter.newest_hits)
  local at = #slots - CONST.SLOT_BYTES + 1
  if is_in_one_slot then
    if charge.ends > counter.ends then return end
    at = first_slot_until(counter.slots, charge.ends)
  end
  repeat
    local ends, hits, after = read(LAYOUT.SLOT, slots, at)
    local taken = math.min(hits, amount)
    local slot = hits > taken and write(LAYOUT.SLOT, ends, hits - taken) or ""
    slots = sub(slots, 1, at - 1) .. slot .. sub(slots, after)
    counter.used, amount, at = counter.used - taken, amount - taken, at - CONST.SLOT_BYTES
  until is_in_one_slot or amount == 0 or at < 1

  counter.ends, counter.newest_hits = 0, 0
  if slots ~= "" then
    counter.ends, counter.newest_hits = read(LAYOUT.SLOT, slots, #slots - CONST.SLOT_BYTES + 1)
  end
  counter.slots = sub(slots, 1, -CONST.SLOT_BYTES - 1)
end

return window
