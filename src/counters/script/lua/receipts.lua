-- Leases and reservations. Each has a receipt: a record in a key of its own, which says how much it
-- has taken from the counter, so that a later report can renew, replace or return just that.
--
-- Example: a call reserves 500 tokens of a window, and its receipt holds 500.
--   A report of 320 refunds 180, from the slot that the 500 went into.
--   A report of 800 charges 300 more.
--   A report that comes after the receipt has gone is charged whole.
--
-- A priced estimate has a part for each input, which its receipt keeps as slots of a tag and an
-- amount. A report that has parts too leaves those whose tags it does not have.

local run, records, charge, refund = ...

-- `position` says where in the counter the charge lies. For a bucket that is how much was used just
-- after it, and for the others when it comes back.
local RECEIPT = { first = "position", second = "taken_at" }
local EARLY_REPORT = { first = "reported_at" }

local receipts = {}

function receipts.open(step)
  step.receipt = records.open(step.receipt_key, step.counter.id, RECEIPT)
end

local function early_report(step)
  local number = COMPANION.EARLY_REPORT
  return records.open_companion(step.receipt_key, step.counter, number, EARLY_REPORT)
end

-- Returns this amount of what the step's receipt holds to the counter.
local function refund_from(step, amount)
  local receipt = step.receipt
  refund(step, amount, { at = receipt.taken_at, ends = receipt.position, used = receipt.position })
end

-- Returns the sum of the estimate's parts that a report does not name, and those parts.
local function left_out(parts, named)
  local sum, left = 0, ""
  if named == "" then return sum, left end
  for at = 1, #parts, CONST.SLOT_BYTES do
    local tag, amount, after = struct.unpack(LAYOUT.SLOT, parts, at)
    local place = 1
    while place < #named and struct.unpack(LAYOUT.SLOT, named, place) ~= tag do
      place = place + CONST.SLOT_BYTES
    end
    if place > #named then sum, left = sum + amount, left .. string.sub(parts, at, after - 1) end
  end
  return sum, left
end

-- Puts what was spent in the place of what the receipt holds for the parts that are `named`.
local function replace(step, spent, named)
  local receipt = step.receipt
  local kept, kept_parts = left_out(receipt.slots, named)
  local held = receipt.used - kept
  if spent >= held then
    charge(step, spent - held)
  elseif step.limit.kind ~= KIND.PACE then
    refund_from(step, held - spent)
  end
  -- A receipt that holds nothing is removed.
  if held > 0 then receipt.used, receipt.slots, receipt.is_changed = kept, kept_parts, true end
end

-- Writes the receipt for what the step has taken, which comes back at `due`. An earlier estimate
-- under the same ID stands as it was charged.
function receipts.write(step, due)
  local receipt, kind = step.receipt, step.limit.kind
  receipt.used, receipt.taken_at, receipt.is_changed = step.limit.amount, run.now, true
  receipt.slots = step.parts or ""
  receipt.position = kind == KIND.BUCKET and step.counter.used or due
  receipt.ends = kind == KIND.LEASES and due or run.now + CONST.RESERVATION_MEMORY
end

function receipts.renew(step)
  local receipt = step.receipt
  refund_from(step, receipt.used)
  charge(step, receipt.used)
  receipt.position, receipt.ends, receipt.is_changed = step.counter.ends, step.counter.ends, true
end

-- Puts what was spent in the place of what the receipt holds.
function receipts.settle(step, spent)
  local kind, held = step.limit.kind, step.receipt.used
  replace(step, spent, step.parts or "")

  -- A replica that is without Redis may hold the charge that this report ends, or a renewal of it.
  local is_early = held == 0 and (spent > 0 or step.was_granted or step.may_be_early)
  if is_early or step.may_be_early and kind == KIND.LEASES then
    local report = early_report(step)
    records.mark(report, CONST.EARLY_REPORT_MEMORY)
    report.reported_at = math.max(report.reported_at, step.late and step.late.at or run.now)
    report.slots = step.parts or ""
  end
end

-- Says whether the report that ends a late step's lease or reservation has come before the step.
local function is_reported_already(step)
  local report = early_report(step)
  if report.used == 0 then return false end
  -- Several replicas may have renewed a lease, and its ID may have been used again since.
  if step.limit.kind == KIND.LEASES then return report.reported_at >= step.late.at end
  records.remove(report)
  return true
end

-- Makes way for a charge that is taken whether it fits or not. Returns false if it is not to be
-- taken after all.
function receipts.prepare_restore(step)
  local receipt, amount, late = step.receipt, step.limit.amount, step.late
  local named = late and early_report(step).slots
  if late and is_reported_already(step) then
    -- With no amount, the step follows a charge that Redis ran late, perhaps after its report.
    if amount == 0 then
      replace(step, 0, named)
    else
      charge(step, (left_out(step.parts or "", named)))
    end
    return false
  end
  if step.limit.kind == KIND.LEASES and receipt.used > 0 and amount > 0 then
    -- The lease is held already, so this is a renewal.
    if late and late.due <= receipt.ends then return false end
    refund_from(step, receipt.used)
  end
  return true
end

-- Says whether the lease that a step gives back has been renewed or released since it was taken.
function receipts.is_lease_gone(step)
  local receipt, earlier = step.receipt, step.charge
  return step.limit.kind == KIND.LEASES
    and (receipt.used == 0 or earlier.used > 0 and receipt.position ~= earlier.ends)
end

return receipts
