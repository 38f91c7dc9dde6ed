-- Opens the records that one call needs as tables, and packs them again when the call is decided.
--
-- A record has `ends`, `used` and `slots`. Its `shape` names its other two numbers, as `first` and
-- `second`, where it uses them. Whoever changes a record sets its `is_changed`.

local run, loaded, changed, expiries, partly_read = ...
local find_record, pack_record = load_module("find_record"), load_module("pack_record")

local records = {}
local NO_NUMBERS = {}
-- The keys that the call has opened. Each is a list of its open records.
local open_keys, open_keys_by_number = {}, {}

-- Opens a key, so that the reply has its value.
function records.open_key(number)
  local key = open_keys_by_number[number]
  if not key then
    -- The records that are not open lie in `rest`, from `position` on.
    local value = changed[number] or loaded[number] or ""
    key = { number = number, rest = value, position = 1, ends = 0 }
    open_keys[#open_keys + 1], open_keys_by_number[number] = key, key
  end
  return key
end

-- Returns a record of a key. It is empty if the key has none with this id.
function records.open(key, id, shape)
  for place = 1, #key do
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
  key[#key + 1] = record
  return record
end

-- Returns a record that goes with a counter. Its id is the counter's plus a COMPANION number.
function records.open_companion(key, counter, number, shape)
  return records.open(key, (counter.id + number) % 2 ^ 40, shape)
end

-- Returns a record's two numbers.
function records.numbers(record)
  local shape = record.shape
  return record[shape.first or "first"], record[shape.second or "second"]
end

function records.set_numbers(record, first, second)
  local shape = record.shape
  record[shape.first or "first"], record[shape.second or "second"] = first, second
end

-- Makes a record say "yes" for `length` milliseconds.
function records.mark(record, length)
  record.used, record.ends, record.is_changed = 1, run.now + length, true
end

-- Makes a record count as empty. That is saved only if its key is changed in some other way.
function records.disregard(record)
  record.ends, record.used, record.slots = 0, 0, ""
  records.set_numbers(record, 0, 0)
end

function records.remove(record)
  records.disregard(record)
  record.is_changed = true
end

local function has_changes(key)
  for place = 1, #key do
    if key[place].is_changed then return true end
  end
end

local function save(key)
  local number, front, ends = key.number, "", 0
  for place = 1, #key do
    local record = key[place]
    if record.used > 0 then
      local first, second = records.numbers(record)
      front = pack_record(front, record.id, record.ends, record.used, first, second, record.slots)
      if record.ends > ends then ends = record.ends end
    end
  end
  changed[number] = front .. string.sub(key.rest, key.position)
  if ends > key.ends and ends > (expiries[number] or 0) then
    expiries[number] = ends
    if key.position <= #key.rest then partly_read[number] = true end
  end
end

-- Saves the keys that have changed, and adds each open key with its value to the list `reply`.
function records.close(reply)
  for place = 1, #open_keys do
    local key = open_keys[place]
    local number = key.number
    if has_changes(key) then save(key) end
    reply[#reply + 1] = struct.pack(LAYOUT.ECHO, number)
    reply[#reply + 1] = changed[number] or loaded[number] or ""
    reply[#reply + 1] = "\0"
    open_keys[place], open_keys_by_number[number] = nil, nil
  end
  reply[#reply + 1] = struct.pack(LAYOUT.ECHO, 0)
end

return records
