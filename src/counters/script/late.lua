-- Adds usage that reaches Redis late: what a replica admitted without Redis, and what Redis has
-- lost. A late step has `at`, when it happened, and `due`, when its amount comes back.

local now, companion, KINDS, SLOT, SLOT_BYTES = ...
local window, bucket, quota = KINDS[1], KINDS[2], KINDS[3]
local read, write, sub = struct.unpack, struct.pack, string.sub
local floor, min, max = math.floor, math.min, math.max

-- Each loss of data has a number, and its companion records are numbered from here.
local FIRST_LOSS_RECORD = 2 ^ 20
-- A replica that puts a counter back later than this can only raise it to what it knows.
local LOSS_MEMORY = 300000

local late = {}

-- Adds hits to the slot of a window that they would have had.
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

-- Adds the amount to the step's counter, unless it has come back by now.
local function add(step, amount)
  local kind, counter = step.kind, step.counter
  amount = min(amount, 2 ^ 53 - counter.used)
  if kind == bucket then amount = min(amount, math.ceil((step.due - now) * step.q / step.p)) end
  if amount <= 0 or step.due <= now then return end
  if kind.charge == window.charge then return restore_hits(counter, amount, step.p, step.due) end
  if kind == quota and counter.used == 0 then counter.ends = step.due end
  kind.charge(counter, amount, step.p, step.q)
end

-- Adds what a replica admitted, or was told had been spent, without Redis. A bucket may have
-- refilled much of it meanwhile. So it goes into debt only for a report, and only by the part that
-- it cannot have refilled since.
function late.restore(step, amount, is_report)
  if step.kind == bucket then
    local certain = is_report and amount - floor(max(now - step.at, 0) * step.q / step.p) or 0
    amount = min(amount, max(step.size - step.counter.used, certain))
  end
  add(step, amount)
end

-- Puts back what Redis has lost of a counter, from a replica's copy of it.
--
-- Every replica does this before it uses the counter again, so the first to come finds what has
-- survived, and a companion record keeps that. It also keeps how much has been put back, and the
-- time of the newest copy so far. A newer copy replaces an older one, so nothing counts twice and
-- a refund that only one replica saw still holds.
--
-- The copy had `total` used. A window comes as several steps, oldest slot first, and each step's
-- amount is that of all slots up to its own.
function late.put_back(step)
  local counter = step.counter
  local loss = companion(step.key, counter, FIRST_LOSS_RECORD + step.loss)
  if loss.used == 0 then
    -- On a server that has just started empty, all that is used came after the loss.
    local is_all_new = now < step.empty_at + LOSS_MEMORY
    loss.used, loss.ends, loss.a, loss.b = 1, now + LOSS_MEMORY, is_all_new and 0 or counter.used, 0
  end
  local added, survived, newest_copy = loss.used - 1, loss.a, loss.b
  if step.at < newest_copy then return end

  local excess = added - max(step.total - survived, 0)
  if step.at > newest_copy and excess > 0 then
    if counter.used > 0 then step.kind.refund(counter, excess, nil, step.p, step.q) end
    added = added - excess
  end
  local missing = step.amount - survived - added
  if missing > 0 then
    add(step, missing)
    added = added + missing
  end
  loss.used, loss.b = min(added + 1, 2 ^ 53), step.at
end

return late
