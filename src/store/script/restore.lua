-- Adds what a replica charged by itself during an outage, as of when it did.

local now, KINDS, SLOT, SLOT_BYTES = ...
local window, bucket = KINDS[1], KINDS[2]
local read, write, sub = struct.unpack, struct.pack, string.sub
local floor, min, max = math.floor, math.min, math.max

-- Into the slot that it would have had.
local function restore_hits(counter, amount, length, due)
  local width, slots = math.ceil(length / 32), counter.slots
  local number = floor(due / width)
  if counter.used == 0 or number >= floor(counter.ends / width) then
    return window.charge(counter, amount, length, nil, due)
  end
  local at = 1
  while at < #slots and floor(read(SLOT, slots, at) / width) < number do at = at + SLOT_BYTES end
  local ends, hits, after = due, 0, at
  if at < #slots and floor(read(SLOT, slots, at) / width) == number then
    ends, hits, after = read(SLOT, slots, at)
  end
  local slot = write(SLOT, max(ends, due), hits + amount)
  counter.slots = sub(slots, 1, at - 1) .. slot .. sub(slots, after)
  counter.used = counter.used + amount
end

return function(step)
  local kind, counter = step.kind, step.counter
  local amount = min(step.amount, 2 ^ 53 - counter.used)
  if kind == bucket then
    -- No more than has yet to refill, and no debt, since others' charges may have refilled too.
    amount = min(amount, math.ceil((step.due - now) * step.q / step.p), step.size - counter.used)
  end
  if amount <= 0 then return end
  if kind == window then return restore_hits(counter, amount, step.p, step.due) end
  kind.charge(counter, amount, step.p, step.q)
end
