-- Loads the batch's keys, and saves those that change.
--
-- Stored format 1. A key holds one record for each counter in use:
--   width    of `used`, `a` and `b`, in bytes
--   id
--   ends     when all that is used has come back, and the record goes
--   used     never 0
--   a, b     see kinds.lua and steps.lua
--   slots    how many SLOTs follow
local RECORD = { [2] = "<BI5I6I2I2I2I2", [4] = "<BI5I6I4I4I4I2", [7] = "<BI5I6I7I7I7I2" }
local SLOT, SLOT_BYTES = "<I6I7", 13 -- a time, and an amount

local now, linger = ...
local read, write, byte, sub = struct.unpack, struct.pack, string.byte, string.sub

-- Keys of several Cluster slots cannot be declared, so they come as arguments. Redis then checks
-- each as it is read, which is before anything is written.
local names, values = KEYS, {}
if #ARGV == 0 then
  values = redis.call("MGET", unpack(names))
else
  names = ARGV
  for key = 1, #names do
    local value = redis.pcall("GET", names[key])
    if type(value) == "table" then error({ err = "TRYAGAIN a key is not on this node" }) end
    values[key] = value
  end
end

-- A key becomes a chain of its live records, those that no call here names included. A chain
-- costs less than a list, which would be one more table for each key.
local chains, expires, changed = {}, {}, {}
for key = 1, #names do
  local value, chain, latest, at = values[key] or "", false, 0, 1
  while at < #value do
    local _, id, ends, used, a, b, slots, after = read(RECORD[byte(value, at)], value, at)
    at = after + slots * SLOT_BYTES
    if ends > now then
      slots = slots > 0 and sub(value, after, at - 1) or ""
      chain = { id = id, ends = ends, used = used, a = a, b = b, slots = slots, next = chain }
      if ends > latest then latest = ends end
    end
  end
  values[key], chains[key], expires[key], changed[key] = value, chain, latest, false
end

local later -- the time, if it has moved on since the keys were read

-- One that is not there comes empty.
local function find(key, id)
  local record = chains[key]
  while record do
    if record.id == id then
      if later and record.ends <= later then
        record.ends, record.used, record.a, record.b, record.slots = 0, 0, 0, 0, ""
      end
      return record
    end
    record = record.next
  end
  record = { id = id, ends = 0, used = 0, a = 0, b = 0, slots = "", next = chains[key] }
  chains[key] = record
  return record
end

-- Returns the values of all keys.
local function save()
  local call, concat, parts = redis.call, table.concat, {}
  for key = 1, #names do
    if changed[key] then
      local record, count, latest = chains[key], 0, 0
      while record do
        local ends, used, a, b = record.ends, record.used, record.a, record.b
        if used > 0 then
          local sum, slots = used + a + b, #record.slots / SLOT_BYTES
          local width = sum < 2 ^ 16 and 2 or sum < 2 ^ 32 and 4 or 7
          count = count + 1
          parts[count] = write(RECORD[width], width, record.id, ends, used, a, b, slots)
          if slots > 0 then parts[count + 1], count = record.slots, count + 1 end
          if ends > latest then latest = ends end
        end
        record = record.next
      end
      values[key] = concat(parts, "", 1, count)
      if count == 0 then
        call("DEL", names[key])
      elseif latest <= expires[key] then
        call("SET", names[key], values[key], "KEEPTTL")
      else
        -- As text, because Redis 7.2.0 to 7.2.4 give round numbers an exponent that PX rejects.
        local lifetime = string.format("%d", latest - now + linger)
        call("SET", names[key], values[key], "PX", lifetime)
      end
    end
  end
  return values
end

return find, changed, save, SLOT, SLOT_BYTES, function(time) later = time end
