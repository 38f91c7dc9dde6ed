-- All of Weir's arithmetic. Redis runs it in Lua 5.1, and the embedded store in Lua 5.4.
-- One run decides a batch of calls in order. Nothing is written until all are decided, because
-- Redis does not undo the writes of a script that fails.
-- script.rs packs the batch and unpacks the reply. Times are milliseconds.

local read, write = struct.unpack, struct.pack
local floor, ceil, sub, concat = math.floor, math.ceil, string.sub, table.concat

local CHARGE, LOOK, REFUND = 1, 2, 3 -- and 4, to give back a charge
local NEVER, WRONG_CALENDAR = -1, -2 -- in place of a wait

-- Stored format 1. A key holds one record for each counter in use:
--   width    of `used`, `a` and `b`, in bytes
--   id
--   ends     when all that is used has come back
--   used
--   a, b     see each kind
--   slots    how many SLOTs follow
local RECORD = { [2] = "<BI5I6I2I2I2B", [4] = "<BI5I6I4I4I4B", [7] = "<BI5I6I7I7I7B" }
local SLOT, SLOT_BYTES = "<I6I7", 13 -- ends, hits
local CENTURY = 3155760000000 -- caps a wait, so that `ends` fits its six bytes

local batch = ARGV[1]
local now, calls, position = read("<dI2", batch)
-- A key outlives its counters a little, and longer when the clock is not the one that expires it.
local linger = 60000
if now == 0 then
  local time = redis.call("TIME")
  now, linger = time[1] * 1000.0 + floor(time[2] / 1000), 1000
end

-- The quotient and remainder of (x * y + extra) / divisor, where the product may not fit a double.
local function divide(x, y, extra, divisor)
  local product = x * y + extra
  if product < 2 ^ 52 then
    local quotient = floor(product / divisor)
    return quotient, product - quotient * divisor
  end
  local quotient, remainder = 0.0, 0.0
  local function add(amount)
    local part = math.fmod(amount, divisor)
    local whole = (amount - part) / divisor
    if part >= divisor - remainder then
      quotient, remainder = quotient + whole + 1, part - (divisor - remainder)
    else
      quotient, remainder = quotient + whole, remainder + part
    end
  end
  for bit = 53, 0, -1 do
    quotient = quotient * 2
    add(remainder)
    if x >= 2 ^ bit then
      x = x - 2 ^ bit
      add(y)
    end
  end
  add(extra)
  return quotient, remainder
end

local function empty(counter)
  counter.ends, counter.used, counter.a, counter.b, counter.slots = 0, 0, 0, 0, ""
end

-- Each kind has the same four functions. Their last arguments are the kind's own settings.
--   age     drops what has come back by now
--   free_at says when `excess` more will have come back
--   charge
--   refund  takes `receipt` too when it gives back one particular charge

-- Sliding window. Hits are grouped into slots of 1/32 of the window, and a slot comes back one
-- window after its last hit. `a` counts the newest slot; `slots` holds the others, oldest first.
local window = {}

local function same_slot(ends, other_ends, length)
  local width = ceil(length / 32)
  return floor(ends / width) == floor(other_ends / width)
end

function window.age(counter)
  local slots, at = counter.slots, 1
  while at < #slots do
    local ends, hits = read(SLOT, slots, at)
    if ends > now then break end
    counter.used, at = counter.used - hits, at + SLOT_BYTES
  end
  if at > 1 then counter.slots = sub(slots, at) end
end

function window.free_at(counter, excess)
  if excess == counter.used then return counter.ends end
  for at = 1, #counter.slots, SLOT_BYTES do
    local ends, hits = read(SLOT, counter.slots, at)
    excess = excess - hits
    if excess <= 0 then return ends end
  end
  return counter.ends
end

function window.charge(counter, amount, length)
  local ends = now + length
  if ends > counter.ends then
    if counter.used > 0 and not same_slot(ends, counter.ends, length) then
      counter.slots, counter.a = counter.slots .. write(SLOT, counter.ends, counter.a), 0
    end
    counter.ends = ends
  end
  counter.used, counter.a = counter.used + amount, counter.a + amount
end

function window.refund(counter, amount, receipt, length)
  local slots = counter.slots .. write(SLOT, counter.ends, counter.a)
  empty(counter)
  for at = #slots - SLOT_BYTES + 1, 1, -SLOT_BYTES do
    local ends, hits = read(SLOT, slots, at)
    if not receipt or same_slot(ends, receipt.ends, length) then
      local taken = math.min(hits, amount)
      hits, amount = hits - taken, amount - taken
    end
    if hits > 0 and counter.used == 0 then
      counter.ends, counter.a = ends, hits
    elseif hits > 0 then
      counter.slots = write(SLOT, ends, hits) .. counter.slots
    end
    counter.used = counter.used + hits
  end
end

-- Token bucket, refilled with `rate` tokens every `length`. The next token is `a` / `length` of
-- the way back, as of `b` before `ends`.
local bucket = {}

local function refilled_at(counter, tokens, length, rate)
  local wait = rate > 0 and divide(tokens - 1, length, length - counter.a - 1, rate) + 1 or CENTURY
  return counter.ends - counter.b + (wait < CENTURY and wait or CENTURY)
end

function bucket.free_at(counter, excess, length, rate)
  -- The record goes at `ends`, even if the rate has been lowered since that was set.
  return math.min(refilled_at(counter, excess, length, rate), counter.ends)
end

local function full_at(counter, ends)
  counter.ends, counter.b = ends, ends - (counter.ends - counter.b)
end

function bucket.age(counter, length, rate)
  if counter.used == 0 then return end
  local elapsed = now - (counter.ends - counter.b)
  if elapsed > 0 then
    local tokens, part = divide(elapsed, rate, counter.a, length)
    if tokens >= counter.used then return empty(counter) end
    counter.used, counter.a, counter.b = counter.used - tokens, part, counter.b - elapsed
  end
end

function bucket.charge(counter, amount, length, rate)
  if counter.used == 0 then counter.ends = now end
  counter.used = counter.used + amount
  full_at(counter, refilled_at(counter, counter.used, length, rate))
end

function bucket.refund(counter, amount, receipt, length, rate)
  if receipt then
    -- Refill since the charge may have paid some of it off already: whatever part went beyond
    -- the tokens that were owed before it. To return that too would admit too much.
    local owed_before = math.max(receipt.used - amount - 1, 0)
    local tokens, part = divide(math.max(now - receipt.at, 0), rate, 0, length)
    if tokens - owed_before >= amount then return end
    if tokens >= owed_before then
      amount, counter.a = amount - (tokens - owed_before), counter.a - part
      if counter.a < 0 then amount, counter.a = amount - 1, counter.a + length end
    end
  end
  if amount >= counter.used then return empty(counter) end
  counter.used = counter.used - amount
  full_at(counter, bucket.free_at(counter, counter.used, length, rate))
end

-- Quota. The caller works out two periods of the calendar, but only our clock says which is on.
local quota = {}

function quota.age(counter, start, boundary, finish)
  if counter.used > 0 then return end
  if now < start or now >= finish then return WRONG_CALENDAR end
  counter.ends = now < boundary and boundary or finish
end

function quota.free_at(counter)
  return counter.ends
end

function quota.charge(counter, amount)
  counter.used = counter.used + amount
end

function quota.refund(counter, amount, receipt)
  if not receipt or receipt.ends == counter.ends then
    counter.used = math.max(counter.used - amount, 0)
  end
end

local KINDS = { window, bucket, quota }

-- A key becomes a chain of its live counters, those that no call here names included. A chain
-- costs less than a list, which would be one more table for each key.
local KEYS, byte = KEYS, string.byte
local chains = redis.call("MGET", unpack(KEYS))
local expires, changed = {}, {}
for index = 1, #KEYS do
  local value, chain, latest, at = chains[index] or "", false, 0, 1
  while at < #value do
    local _, id, ends, used, a, b, slots, after = read(RECORD[byte(value, at)], value, at)
    at = after + slots * SLOT_BYTES
    if ends > now then
      slots = slots > 0 and sub(value, after, at - 1) or ""
      chain = { id = id, ends = ends, used = used, a = a, b = b, slots = slots, next = chain }
      if ends > latest then latest = ends end
    end
  end
  chains[index], expires[index], changed[index] = chain, latest, false
end

local reply, replied = { now }, 1
local pending = {} -- seven values for each counter of the call being decided

for _ = 1, calls do
  local action, count
  action, count, position = read("<BI2", batch, position)
  local fits = true

  for at = 0, 7 * (count - 1), 7 do
    local key, id, kind, size, amount, p, q, r
    key, id, kind, size, amount, p, q, r, position = read("<I2I5Bddddd", batch, position)
    kind = KINDS[kind]
    local counter = chains[key]
    while counter and counter.id ~= id do counter = counter.next end
    if not counter then
      counter = { id = id, ends = 0, used = 0, a = 0, b = 0, slots = "", next = chains[key] }
      chains[key] = counter
    end
    local wait = kind.age(counter, p, q, r) or 0

    if action == CHARGE or action == LOOK then
      if amount > size then
        wait = NEVER
      elseif amount > size - counter.used then
        wait = kind.free_at(counter, counter.used - (size - amount), p, q) - now
      end
      fits = fits and wait == 0
    else
      local receipt
      if action ~= REFUND then
        receipt = {}
        receipt.at, receipt.ends, receipt.used, position = read("<ddd", batch, position)
      end
      if counter.used > 0 then
        kind.refund(counter, amount, receipt, p, q)
        changed[key] = true
      end
      wait = 0
    end
    pending[at + 1], pending[at + 2], pending[at + 3], pending[at + 4] = counter, wait, key, kind
    pending[at + 5], pending[at + 6], pending[at + 7] = amount, p, q
  end

  for at = 0, 7 * (count - 1), 7 do
    local counter, kind, p, q = pending[at + 1], pending[at + 4], pending[at + 6], pending[at + 7]
    local full = now
    if fits and action == CHARGE then
      kind.charge(counter, pending[at + 5], p, q)
      changed[pending[at + 3]], full = true, counter.ends
    elseif counter.used > 0 then
      full = kind.free_at(counter, counter.used, p, q)
    end
    reply[replied + 1] = counter.used
    reply[replied + 2] = full
    reply[replied + 3] = pending[at + 2]
    replied = replied + 3
  end
end

local parts = {}
for index = 1, #KEYS do
  if changed[index] then
    local counter, count, latest = chains[index], 0, 0
    while counter do
      local ends, used, a, b = counter.ends, counter.used, counter.a, counter.b
      if used > 0 then
        local sum, slots = used + a + b, #counter.slots / SLOT_BYTES
        local width = sum < 2 ^ 16 and 2 or sum < 2 ^ 32 and 4 or 7
        count = count + 1
        parts[count] = write(RECORD[width], width, counter.id, ends, used, a, b, slots)
        if slots > 0 then parts[count + 1], count = counter.slots, count + 1 end
        if ends > latest then latest = ends end
      end
      counter = counter.next
    end
    if count == 0 then
      redis.call("DEL", KEYS[index])
    elseif latest <= expires[index] then
      redis.call("SET", KEYS[index], concat(parts, "", 1, count), "KEEPTTL")
    else
      -- As text, because Redis 7.2.0 to 7.2.4 give round numbers an exponent that PX rejects.
      local lifetime = string.format("%d", latest - now + linger)
      redis.call("SET", KEYS[index], concat(parts, "", 1, count), "PX", lifetime)
    end
  end
end

return write("<" .. string.rep("d", replied), unpack(reply))
