-- The arithmetic of each kind of counter.

-- `has_one_clock` is false where each replica brings its own time. A counter that lies in the
-- future then shows only that their clocks differ, and not that the clock has stepped back.
local now, SLOT, SLOT_BYTES, has_one_clock = ...
local read, write = struct.unpack, struct.pack
local floor, ceil, sub = math.floor, math.ceil, string.sub

local NEVER, WRONG_CALENDAR = -1, -2 -- in place of a wait
local CENTURY = 3155760000000 -- caps a wait, so that `ends` fits its six bytes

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
--   age     drops what has come back by now. If the clock has stepped back, it moves the counter to
--           the present, and returns true as its second value so that the move is saved.
--   free_at says when `excess` more will have come back
--   charge
--   refund  takes `receipt` too when it gives back one particular charge. A receipt that shows
--           nothing used was made without Redis, and its times are only roughly right.

-- Sliding window. Hits are grouped into slots of 1/32 of the window, and a slot comes back one
-- window after its last hit. `a` counts the newest slot; `slots` holds the others, oldest first.
local window = {}

-- Gathers the slots that end after `latest` into one that ends then.
local function rewind_window(counter, latest)
  local slots = counter.slots
  for at = #slots - SLOT_BYTES + 1, 1, -SLOT_BYTES do
    local ends, hits = read(SLOT, slots, at)
    if ends < latest then break end
    counter.slots, counter.a = sub(slots, 1, at - 1), counter.a + hits
  end
  counter.ends = latest
end

function window.age(counter, length)
  local slots, at = counter.slots, 1
  while at < #slots do
    local ends, hits = read(SLOT, slots, at)
    if ends > now then break end
    counter.used, at = counter.used - hits, at + SLOT_BYTES
  end
  if at > 1 then counter.slots = sub(slots, at) end
  if length and counter.ends > now + length and has_one_clock then
    rewind_window(counter, now + length)
    return nil, true
  end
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

function window.charge(counter, amount, length, _, due)
  local ends = due or now + length
  if ends > counter.ends then
    local width = ceil(length / 32)
    if counter.used > 0 and floor(ends / width) ~= floor(counter.ends / width) then
      counter.slots, counter.a = counter.slots .. write(SLOT, counter.ends, counter.a), 0
    end
    counter.ends = ends
  end
  counter.used, counter.a = counter.used + amount, counter.a + amount
end

function window.refund(counter, amount, receipt)
  if receipt and receipt.ends <= now then return end
  if receipt and receipt.used == 0 then receipt = nil end
  if counter.slots == "" and amount >= counter.used then return empty(counter) end
  local slots = counter.slots .. write(SLOT, counter.ends, counter.a)
  empty(counter)
  for at = #slots - SLOT_BYTES + 1, 1, -SLOT_BYTES do
    local ends, hits = read(SLOT, slots, at)
    local earlier = at > 1 and read(SLOT, slots, at - SLOT_BYTES) or 0
    if not receipt or earlier < receipt.ends and receipt.ends <= ends then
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
  elseif elapsed < 0 and has_one_clock then
    counter.ends = now + counter.b
    return nil, true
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
  local is_in_use = counter.used > 0
  if is_in_use and (counter.ends - now <= finish - start or not has_one_clock) then return end
  if now < start or now >= finish then return WRONG_CALENDAR end
  counter.ends = now < boundary and boundary or finish
  return nil, is_in_use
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

-- How long until `amount` fits.
local function wait_for(kind, counter, size, amount, p, q)
  if amount > size then return NEVER end
  if amount <= size - counter.used then return 0 end
  return kind.free_at(counter, counter.used - (size - amount), p, q) - now
end

-- Leases are hits in a window as long as a lease. They are never moved to the present, since a
-- lease that is held keeps its end when the policy shortens leases.
local leases = { free_at = window.free_at, charge = window.charge, refund = window.refund }

function leases.age(counter)
  window.age(counter)
end

-- The kinds are listed by their codes. A pace is a bucket of turns.
return { window, bucket, quota, bucket, leases }, wait_for, function(time) now = time end
