-- Adds usage that reaches Redis late: what a replica admitted without Redis, what another region
-- admitted, and what Redis has lost. A step's `late` has `at`, when it happened, and `due`, when
-- its amount comes back.

local run, records, counters = ...
local read, sub = struct.unpack, string.sub
local floor, min, max = math.floor, math.min, math.max

-- A replica that puts a counter back later than this can only raise it to what it knows.
local LOSS_MEMORY = 300000
-- This record's `used` is one more than what has been put back, since no record has 0 there.
local LOSS = { first = "survived", second = "newest_copy" }

local late = {}

-- Adds hits to one of a window's older slots, the one that they would have had.
local function add_to_older_slot(counter, slot_width, amount, due)
  local slots, number = counter.slots, floor(due / slot_width)
  local at = 1
  while at < #slots and floor(read(LAYOUT.SLOT, slots, at) / slot_width) < number do
    at = at + CONST.SLOT_BYTES
  end
  local ends, hits, after = due, 0, at
  if at < #slots and floor(read(LAYOUT.SLOT, slots, at) / slot_width) == number then
    ends, hits, after = read(LAYOUT.SLOT, slots, at)
  end
  local slot = struct.pack(LAYOUT.SLOT, max(ends, due), hits + amount)
  counter.slots = sub(slots, 1, at - 1) .. slot .. sub(slots, after)
  counter.used, counter.is_changed = counter.used + amount, true
end

-- Adds the amount to the step's counter, unless it has come back by now.
local function add(step, amount)
  local counter, limit, due = step.counter, step.limit, step.late.due
  amount = min(amount, CONST.MAX_AMOUNT - counter.used)
  if counter.shape == counters.bucket then
    amount = min(amount, math.ceil((due - run.now) * limit.rate / limit.period))
  end
  if amount <= 0 or due <= run.now then return end

  local slot_width = limit.slot_width
  if counter.shape == counters.window and due < counter.ends - counter.ends % slot_width then
    add_to_older_slot(counter, slot_width, amount, due)
  else
    counters.advance(counter, limit, amount, due)
  end
end

-- Adds what a replica admitted, or was told had been spent, without Redis. A bucket may have
-- refilled much of it meanwhile. So it goes into debt only for a report, and only by the part that
-- it cannot have refilled since. Another region's charge has no such bound, or else each region
-- could spend the whole refill.
function late.add_usage(step, amount)
  local limit = step.limit
  if step.counter.shape == counters.bucket and not (run.origins and run.origins.of_call) then
    local refill = floor(max(run.now - step.late.at, 0) * limit.rate / limit.period)
    local certain = limit.op == OP.RECORD and amount - refill or 0
    amount = min(amount, max(limit.size - step.counter.used, certain))
  end
  add(step, amount)
end

-- Opens the record that keeps track of how one loss of a counter is mended.
local function open_loss(step)
  local counter, number = step.counter, COMPANION.FIRST_LOSS + step.late.loss
  local loss = records.open_companion(step.key, counter, number, LOSS)
  if loss.used == 0 then
    -- On a server that has just started empty, all that is used came after the loss.
    local is_all_new = run.now < step.late.empty_at + LOSS_MEMORY
    records.mark(loss, LOSS_MEMORY)
    loss.survived = is_all_new and 0 or counter.used
  end
  return loss
end

-- Puts back what Redis has lost of a counter, from a replica's copy of it.
--
-- Every replica does this before it uses the counter again, so the first to come finds what has
-- survived. A newer copy replaces an older one, so nothing counts twice and a refund that only one
-- replica saw still holds. Here `late.at` is when the copy was read, and `late.total` is all that
-- it had used. A window comes as several steps, oldest slot first, and each step's amount is that
-- of all slots up to its own.
--
-- Example: 100 have survived.
--   A copy from 10:00:01 has 130, so 30 are added.
--   A copy from 10:00:03 has 120, after a refund, so 10 are taken off again.
--   A copy from 10:00:02 is older than that, and changes nothing.
function late.put_back(step)
  local loss, read_at = open_loss(step), step.late.at
  if read_at < loss.newest_copy then return end

  local added = loss.used - 1
  local excess = added - max(step.late.total - loss.survived, 0)
  if read_at > loss.newest_copy and excess > 0 then
    counters.refund(step.counter, step.limit, excess)
    added = added - excess
  end
  local missing = step.limit.amount - loss.survived - added
  if missing > 0 then
    add(step, missing)
    added = added + missing
  end
  loss.used, loss.newest_copy, loss.is_changed = min(added + 1, CONST.MAX_AMOUNT), read_at, true
end

return late
