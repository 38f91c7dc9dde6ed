-- Opens the records that one call needs as tables, and packs them again when the call is decided.
--
-- A record has `ends`, `used` and `slots`. Its `shape` names its other two numbers, as `first` and
-- `second`, where it uses them. Whoever changes a record sets its `is_changed`.

local run, loaded, changed, expiries, partly_read = ...
local find_record, pack_record = load_module("find_record"), load_module("pack_record")

local records = {}
local NO_NUMBERS = {}
-- The keys that the call has opened are a linked list. Each is also a list of its open records.
local last_key

-- Opens a key, so that the reply has its value.
function records.open_key(number)
  local key = last_key
  while key and key.number ~= number do key = key.previous end
  if not key then
    -- The records that are not open lie in `rest`, from `position` on. The table starts with room
    -- for three records, since to grow it would cost more than to read one.
    key = {
      false, false, false, record_count = 0, number = number, previous = last_key,
      rest = changed[number] or loaded[number] or "", position = 1, ends = 0,
    }
    last_key = key
  end
  return key
end

-- Returns a record of a key. It is empty if the key has none with this id.
function records.open(key, id, shape)
  local count = key.record_count
  for place = 1, count do
    if key[place].id == id then return key[place] end
  end
  local ends, used, first, second, slots
  key.rest, key.position, ends, used, first, second, slots =
    find_record(key.rest, key.position, id, run.now)
  if ends > key.ends then key.ends = ends end

  shape = shape or NO_NUMBERS
  local record = {
    id = id, shape = shape, ends = ends, used = used, slots = slots, is_changed = false,
    [shape.first or "first"] = first, [shape.second or "second"] = second,
  }
  key[count + 1], key.record_count = record, count + 1
  return record
end

-- Returns a record that goes with a counter. Its id is the counter's plus a COMPANION number.
function records.open_companion(key, counter, number, shape)
  return records.open(key, (counter.id + number) % 2 ^ 40, shape)
end

-- Makes a record say "yes" for `length` milliseconds.
function records.mark(record, length)
  record.used, record.ends, record.is_changed = 1, run.now + length, true
end

-- Makes a record count as empty. That is saved only if its key is changed in some other way.
function records.disregard(record)
  local shape = record.shape
  record.ends, record.used, record.slots = 0, 0, ""
  record[shape.first or "first"], record[shape.second or "second"] = 0, 0
end

function records.remove(record)
  records.disregard(record)
  record.is_changed = true
end

local function save(key)
  local number, front, ends = key.number, "", 0
  for place = 1, key.record_count do
    local record = key[place]
    if record.used > 0 then
      local shape = record.shape
      local first, second = record[shape.first or "first"], record[shape.second or "second"]
      front = pack_record(front, record.id, record.ends, record.used, first, second, record.slots)
      if record.ends > ends then ends = record.ends end
    end
  end
  local has_more_records = key.position <= #key.rest
  changed[number] = has_more_records and front .. string.sub(key.rest, key.position) or front
  if ends > key.ends and ends > (expiries[number] or 0) then
    expiries[number] = ends
    if has_more_records then partly_read[number] = true end
  end
end

-- Saves the keys that have changed. Each open key's value goes into `reply`, after the first
-- `replied` parts. Returns the numbers of those keys, packed, and how many parts there now are.
function records.close(reply, replied)
  local numbers = ""
  while last_key do
    local key, number = last_key, last_key.number
    for place = 1, key.record_count do
      if key[place].is_changed then
        save(key)
        break
      end
    end
    numbers, replied = numbers .. struct.pack(LAYOUT.ECHO, number), replied + 1
    reply[replied] = changed[number] or loaded[number] or ""
    last_key = key.previous
  end
  return numbers, replied
end

return records
