-- Keeps, in each key that regions share, one record of where its charges have come from.
--
-- The record has a *weight* for each region, which is what that region has charged lately. It
-- halves in each minute that has a charge. `used` is one more than this region's weight. For each
-- peer, the slots have its weight and the position of the last of its operations that the key has
-- had. The positions make each operation count once, and the weights give regions.lua the shares.
--
-- Example: the key has had position 7 of a peer's stream.
--   Its operation 7 comes again, because a replica was killed, and is skipped.
--   Its operation 12 says that it follows 9, and is turned away until 9 has come.

local batch, first_field = ...
local read, write, sub = struct.unpack, struct.pack, string.sub

-- A peer's number, weight and position take two slots.
local PEER, PEER_BYTES = "<I6dI6I6", 2 * CONST.SLOT_BYTES
-- A hit weighs this much, so that a few halvings leave something of it.
local HIT, MAX_WEIGHT = 16, 2 ^ 50
-- The record lasts for the longest period of its key's limits, within these bounds.
local MIN_MEMORY, MAX_MEMORY = 60000, 86400000

local cut_at, count, after_entry = read(LAYOUT.REGIONS, batch, first_field)
-- `of_call` is the origin of the call that is being decided, or false if that is this region.
local origins = {
  first = "created_in_second", second = "halved_in_minute", of_call = false,
  cut_at = cut_at > 0 and cut_at, count = count,
}

local origin = {}

-- Reads the origin of the next call, and returns where that call's entry is.
function origins.read_origin(at)
  origin.region, origin.previous_time, origin.previous_number, origin.first_time,
    origin.first_number, origin.last_time, origin.last_number, origin.weight, at =
    read(LAYOUT.ORIGIN, batch, at)
  origins.of_call = origin
  return at
end

local function halve(slots)
  local halved = ""
  for at = 1, #slots, PEER_BYTES do
    local region, weight, time, number = read(PEER, slots, at)
    halved = halved .. write(PEER, region, weight / 2, time, number)
  end
  return halved
end

-- Returns the slots with the call's origin noted in them, and then any PROBLEM.
local function note_origin(slots, added)
  local at, region, weight, time, number = 1 - PEER_BYTES
  repeat
    at = at + PEER_BYTES
    if at > #slots then
      region, weight, time, number = origin.region, 0, 0, 0
    else
      region, weight, time, number = read(PEER, slots, at)
    end
  until region == origin.region

  if time > origin.first_time or time == origin.first_time and number >= origin.first_number then
    return slots, PROBLEM.REPEAT
  end
  local previous = origin.previous_time
  if time < previous or time == previous and number < origin.previous_number then
    return slots, PROBLEM.OUT_OF_ORDER
  end
  local peer = write(PEER, region, weight + added, origin.last_time, origin.last_number)
  return #slots <= PEER_BYTES and at == 1 and peer
    or sub(slots, 1, at - 1) .. peer .. sub(slots, at + PEER_BYTES)
end

-- Notes a charge of `amount`, in the way in which an algorithm advances a counter. While a peer is
-- cut off, the weights stay as they were when all could still be heard.
function origins.advance(limit, now, amount, ends, used, created, halved, slots)
  local minute, hit, problem = (now - now % 60000) / 60000, origins.cut_at and 0 or HIT
  if used == 0 then
    used, created, halved = 1, (now - now % 1000) / 1000, minute
  elseif halved < minute and hit > 0 then
    used, slots, halved = (used + used % 2) / 2, halve(slots), minute
  end
  if origins.of_call then
    slots, problem = note_origin(slots, origin.weight * hit)
  else
    used = used + amount * hit
    if used > MAX_WEIGHT then used = MAX_WEIGHT end
  end
  local memory = limit.period
  memory = memory < MIN_MEMORY and MIN_MEMORY or memory > MAX_MEMORY and MAX_MEMORY or memory
  if now + memory > ends then ends = now + memory end
  return ends, used, created, halved, slots, problem
end

-- Adds a limit to the note that batch.lua charges after a key's limits, as if it were one more.
function origins.add_to_note(note, amount, period)
  note = note or {
    id = CONST.ORIGINS_ID, advance = origins.advance, size = MAX_WEIGHT, amount = 0, period = 0,
  }
  note.amount, note.period = note.amount + amount, math.max(note.period, period)
  return note
end

-- Returns the part of a record's weight that belongs to this region.
function origins.own_part(record)
  local own, all = record.used - 1, record.used - 1
  for at = 1, #record.slots, PEER_BYTES do
    local _, weight = read(PEER, record.slots, at)
    all = all + weight
  end
  return all > 0 and own / all or 0
end

return origins, after_entry
