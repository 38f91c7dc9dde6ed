-- Decides a batch of calls, one after the other. input.rs packs it, and reply.rs reads the reply.
--
-- Nearly all calls are plain, which means that they only take from windows, buckets and quotas.
-- This file charges a plain call that fits, and hands any other call to call.lua. Redis makes every
-- function afresh for each run, so a module is loaded only when a call needs it. source.rs defines
-- `load_module`, and protocol.rs the names in capitals.
--
-- Keys go by their numbers, and times are milliseconds since the Unix epoch. `loaded` has the value
-- of each key, or false. `micros` is how many microseconds it is past `now`. `has_one_clock` is
-- false where each replica brings its own time.

local batch, first_entry, loaded, now, micros, has_one_clock = ...
local read, byte, sub = struct.unpack, string.byte, string.sub
local pack_record = load_module("pack_record")
local find_record, decide_call, merge_value, origins

-- These are by key: its new value, when it must now expire if that is later than before, and
-- whether it has records that were not read.
local changed, expiries, partly_read = {}, {}, {}
-- The reply is a list of parts. Redis hashes each byte of each string that a script makes, so to
-- join them would cost more than to send them apart.
local reply, replied = { struct.pack(LAYOUT.REPLY, now + micros / 1000) }, 1

-- Reads the limits that a plain call meets in one key, as a linked list. Calls that meet the same
-- limits share one list. `is_plain` in input.rs lets only windows, buckets and quotas get here.
-- If some limits are shared with other regions, the list ends in a `note` for origins.lua.
local function read_limits(at, note)
  local id, kind, op, _, _, _, sharing, is_last, size, amount, period, rate, slot_width, starts,
    boundary, finish, after = read(LAYOUT.LIMIT, batch, at)
  -- A check needs room for its amount, and takes none.
  if op == OP.CHECK then size, amount = size - amount, 0 end
  if sharing ~= SHARING.NONE then note = origins.add_to_note(note, amount, period) end
  -- Another region's charge counts whether it fits or not, and only until it is due there.
  if op == OP.RESTORE then
    size = CONST.MAX_AMOUNT - 1
    if boundary <= now then amount = 0 elseif kind == KIND.WINDOW then period = boundary - now end
  end
  local next_limit = is_last == 0 and read_limits(after, note) or note
  if kind == KIND.QUOTA then
    return {
      id = id, advance = load_module("quota"), size = size, amount = amount, next = next_limit,
      starts = starts, boundary = boundary, finish = finish,
    }
  end
  local advance = load_module(kind == KIND.WINDOW and "window" or "bucket")
  return {
    id = id, advance = advance, size = size, amount = amount, next = next_limit,
    period = period, rate = rate, slot_width = slot_width,
  }
end

local limit_lists = {}

-- Takes the fields of an entry and where it ends. Charges its key and, by recursion, the call's
-- further keys. Returns where the next call's entry is. Unless all keys have room, it returns false
-- and changes nothing.
local function charge_plain_call(tag, key, limits_at, at)
  local limit = limit_lists[limits_at]
  if not limit then
    limit = read_limits(limits_at)
    limit_lists[limits_at] = limit
  end

  -- The records that are charged go to the front of the value, where the next call finds them.
  local value, position, front = changed[key] or loaded[key] or "", 1, ""
  local old_expiry, new_expiry = 0, 0
  repeat
    local _, id, ends, used, first, second, slot_count, slots_at, slots, problem
    local width = byte(value, position)
    if width then
      local layout = width == 2 and LAYOUT.RECORD_2 or width == 4 and LAYOUT.RECORD_4
      _, id, ends, used, first, second, slot_count, slots_at =
        read(layout or LAYOUT.RECORD_7, value, position)
    end
    if id == limit.id and ends > now then
      position = slots_at + slot_count * CONST.SLOT_BYTES
      slots = slot_count > 0 and sub(value, slots_at, position - 1) or ""
    else
      id, find_record = limit.id, find_record or load_module("find_record")
      value, position, ends, used, first, second, slots = find_record(value, position, id, now)
    end
    if ends > old_expiry then old_expiry = ends end

    ends, used, first, second, slots, problem =
      limit.advance(limit, now, limit.amount, ends, used, first, second, slots)
    if problem or used > limit.size then return false end

    if used > 0 then
      front = pack_record(front, id, ends, used, first, second, slots)
      if ends > new_expiry then new_expiry = ends end
    end
    limit = limit.next
  until not limit

  local has_more_records = position <= #value
  value = has_more_records and front .. sub(value, position) or front
  replied = replied + 1
  reply[replied] = value
  if tag == ENTRY.KEY then
    at = charge_plain_call(read(LAYOUT.ENTRY, batch, at))
    if not at then return false end
  end

  changed[key] = value
  if new_expiry > old_expiry and new_expiry > (expiries[key] or 0) then
    expiries[key] = new_expiry
    if has_more_records then partly_read[key] = true end
  end
  return at
end

local at = first_entry
while at < #batch do
  local tag, key, argument, after = read(LAYOUT.ENTRY, batch, at)
  if tag <= ENTRY.STEPS then
    local replied_before = replied
    after = tag ~= ENTRY.STEPS and charge_plain_call(tag, key, argument, after)
    if not after then
      decide_call = decide_call or load_module(
        "call", batch, has_one_clock, origins, loaded, changed, expiries, partly_read
      )
      replied, after = decide_call(at, now, reply, replied_before)
    end
    if origins then origins.of_call = false end
  elseif tag == ENTRY.ORIGIN then
    after = origins.read_origin(after)
  elseif tag == ENTRY.REGIONS then
    origins, after = load_module("origins", batch, after)
  elseif tag == ENTRY.TIME then
    now = argument
  else
    merge_value = merge_value or load_module("merge", batch, loaded, changed, expiries, partly_read)
    replied = replied + 1
    reply[replied] = merge_value(key, after, after + argument, now)
    after = after + argument
  end
  at = after
end

return reply, changed, expiries, partly_read
