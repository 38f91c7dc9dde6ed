-- A step is what a call does to a counter, where that is more than to take or check an amount:
-- reports, give-backs, leases, reservations, turns, cooldowns, shadows, fair shares, tallies,
-- resets, and charges that were made elsewhere.
-- `weigh` changes nothing. `commit` runs once all of the call's counters are weighed.

local now, find, changed, KINDS, wait_for, SLOT, SLOT_BYTES = ...
local read, write, min, max = struct.unpack, struct.pack, math.min, math.max

local APPLY, GIVE_BACK = 1, 3 -- and 2, to look
local TAKE, TALLY, CHECK, RECORD, REFUND, RELEASE, CLEAR = 1, 2, 3, 4, 5, 6, 7
local RESTORE, PUT_BACK = 8, 9
local BUCKET, PACE, LEASES = 2, 4, 5
local WRONG_CALENDAR = -2
local COOLDOWN, SHARE, DEADLINE = 1, 2, 3 -- why a counter refuses, where it is not just full

local MAX_AMOUNT = 2 ^ 53
local RETRY_MEMORY = 600000 -- how long a call's idempotency key is known
local RESERVATION_MEMORY = 3600000 -- how long an estimate can be replaced
local MAX_GAPS = 256 -- a turn that is given back beyond these goes unused

local steps = {}
-- Tables are used again from call to call, since making one costs more than the rest of a step.
local current_call, receipt, spare_steps = {}, {}, {}
local fair, late -- each loaded only by a batch that needs it

-- Finds a record that goes with a counter's. Number 1 is its cooldown or overflow, or in a note's
-- key the mark of an early report. fair.lua and late.lua have the others.
local function companion(key, counter, number)
  return find(key, (counter.id + number) % 2 ^ 40)
end

-- Makes a record that says "yes" for a while.
local function mark(key, record, length)
  record.used, record.ends, changed[key] = 1, now + length, true
end

-- Remembers for the rest of its period that a hit went over a tally, and was not charged.
function steps.overflow(key, counter)
  local overflow = companion(key, counter, 1)
  if overflow.used == 0 then mark(key, overflow, counter.ends - now) end
end

-- A note says what one lease or reservation has taken, with the receipt for it in `a` and `b`.
local function receipt_in(note)
  receipt.ends, receipt.used, receipt.at = note.a, note.a, note.b
  return receipt
end

local function charge(step, amount)
  local room = MAX_AMOUNT - step.counter.used
  if amount > room then amount = room end
  if amount == 0 then return end
  step.kind.charge(step.counter, amount, step.p, step.q)
  changed[step.key] = true
  if step.weight > 0 then fair.charge(step, amount) end
end

-- Charges a step that a replica decided without Redis, as of when it did.
local function charge_late(step, amount)
  late.restore(step, amount, step.op == RECORD)
  changed[step.key] = true
end

local function refund(step, amount, of_charge)
  if amount == 0 or step.counter.used == 0 then return end
  step.kind.refund(step.counter, amount, of_charge, step.p, step.q)
  changed[step.key] = true
  if step.weight > 0 then fair.refund(step, amount) end
end

-- A pace's `slots` are its gaps: turns in the middle of the queue that were given back. To
-- shorten the queue for those would hand the last caller's turn to a second one.
local function earliest_gap(counter, amount)
  local turn, place
  for at = 1, #counter.slots, SLOT_BYTES do
    local time, room = read(SLOT, counter.slots, at)
    if time >= now and room >= amount and (not turn or time < turn) then turn, place = time, at end
  end
  return turn, place
end

local function close_gaps(step, taken_place)
  local slots, kept = step.counter.slots, {}
  for at = 1, #slots, SLOT_BYTES do
    if at ~= taken_place and read(SLOT, slots, at) >= now then
      kept[#kept + 1] = string.sub(slots, at, at + SLOT_BYTES - 1)
    end
  end
  step.counter.slots, changed[step.key] = table.concat(kept), true
end

local function weigh_turn(step, wait)
  local counter = step.counter
  local turn, place = earliest_gap(counter, step.amount)
  if turn then
    wait, step.gap = 0, place
  else
    turn = counter.used > 0 and step.kind.free_at(counter, counter.used, step.p, step.q) or now
  end
  step.delay = turn - now
  if wait == 0 and step.delay > step.max_delay then step.cause = DEADLINE end
  return max(wait, step.delay - step.max_delay)
end

local function give_turn_back(step, turn)
  local counter = step.counter
  if turn + step.amount * step.p / step.q > counter.ends - 1 then
    refund(step, step.amount)
  elseif turn >= now then
    close_gaps(step)
    if #counter.slots < MAX_GAPS * SLOT_BYTES then
      counter.slots = counter.slots .. write(SLOT, turn, step.amount)
    end
  end
end

-- `once` is the key of the call's idempotency key, or 0. In its record, `a` is the call's turn,
-- and `b` is 1 once the call has been repeated.
function steps.begin(action, once)
  local call, memory = current_call, once > 0 and find(once, 0)
  call.action, call.once, call.memory, call.shadows_fit = action, once, memory, true
  call.cornered = nil -- true while it has alternatives and none fits
  call.repeated = memory and memory.used > 0 and action ~= GIVE_BACK
  return call
end

-- The table comes from the same place in the call before, so a field that is read must be set.
function steps.read(place, batch, at, key, counter, code, size, amount, p, q, r)
  local op, shadow, alternative, insists, was_granted, cools, is_late, note_key, client_key,
    cooldown, max_delay, weight, count, length, after = read("<BBBBBBBI2I2ddddd", batch, at)
  local step = spare_steps[place]
  if not step then
    -- Sized for all its fields at once.
    step = {
      key = 0, counter = 0, code = 0, kind = 0, p = 0, q = 0, r = 0, op = 0, size = 0, amount = 0,
      shadow = 0, weight = 0, note_key = 0, note = 0, client_key = 0, cooldown = 0, max_delay = 0,
    }
    spare_steps[place] = step
  end
  step.key, step.counter, step.code, step.kind = key, counter, code, KINDS[code]
  step.op, step.size, step.amount, step.p, step.q, step.r = op, size, amount, p, q, r
  step.shadow, step.weight, step.max_delay = shadow == 1, weight, max_delay
  step.alternative, step.insists, step.was_granted = alternative == 1, insists == 1, was_granted == 1
  step.note_key, step.note = note_key, note_key > 0 and find(note_key, counter.id)
  -- Where this client's own records for the counter are, if it has any.
  step.client_key, step.cooldown = client_key, cools == 1 and cooldown
  step.taken, step.delay, step.cause = 0, 0, 0
  step.refuses, step.renews, step.gap, step.cooling, step.due = false, false, false, false, false
  if weight > 0 then
    fair = fair or modules.fair(now, companion, mark, changed, KINDS, wait_for)
    step.pool = fair.open(step, count, length)
  end
  if op == 0 then
    step.receipt = {}
    step.receipt.at, step.receipt.ends, step.receipt.used, step.receipt.turn, after =
      read("<dddd", batch, after)
  elseif is_late == 1 then
    step.at, step.due, step.total, step.loss, step.empty_at, after = read("<ddddd", batch, after)
    late = late or modules.late(now, companion, KINDS, SLOT, SLOT_BYTES)
  end
  return step, after
end

local function weigh_ask(call, step)
  step.renews = step.code == LEASES and step.note and step.note.used > 0
  if step.renews then return 0 end
  local wait = wait_for(step.kind, step.counter, step.size, step.amount, step.p, step.q)
  if wait < 0 then return wait end

  if step.code == PACE and step.op == TAKE then
    wait = weigh_turn(step, wait)
  elseif step.weight > 0 then
    local for_share = fair.weigh(step, wait)
    if for_share > 0 and wait == 0 then step.cause = SHARE end
    wait = max(wait, for_share)
  end
  if step.cooldown then
    local cooling = companion(step.client_key, step.counter, 1)
    if cooling.used > 0 then
      -- The clock has stepped back, or the policy has shortened the cooldown.
      if step.cooldown > 0 and cooling.ends > now + step.cooldown then
        mark(step.client_key, cooling, step.cooldown)
      end
      wait, step.cause = max(wait, cooling.ends - now), COOLDOWN
    elseif wait > 0 and step.cooldown > 0 and step.cause ~= DEADLINE and call.action == APPLY then
      wait, step.cooling = max(wait, step.cooldown), cooling
    end
  end
  return wait
end

local function weigh_tally(step)
  local counter = step.counter
  local room = step.size - counter.used
  step.over = step.amount > room or room == 0 and companion(step.key, counter, 1).used > 0
  return step.over and counter.ends - now or 0
end

-- `wait` is what ageing the counter returned.
function steps.weigh(call, step, wait)
  if step.weight > 0 then wait = step.pool.wrong_calendar or wait end
  -- A lease has an ID of its own, and may have been released since the first try.
  step.repeated = call.repeated and step.code ~= LEASES
  if step.repeated then
    wait, step.delay = 0, step.code == PACE and max(call.memory.a - now, 0) or 0
  elseif step.op == TAKE or step.op == CHECK then
    wait = wait or weigh_ask(call, step)
  elseif step.op == TALLY then
    wait = wait or weigh_tally(step)
    if step.alternative then call.cornered = wait ~= 0 and call.cornered ~= false end
  elseif step.op ~= RECORD and step.op ~= RESTORE or not wait then
    wait = 0
  end
  if wait ~= 0 then
    step.refuses = not step.shadow or wait == WRONG_CALENDAR
    call.shadows_fit = false
  end
  return wait
end

-- An earlier estimate under the same ID stands as it was charged.
local function note_taken(step, ends)
  local note = step.note
  note.used, note.b, changed[step.note_key] = step.amount, now, true
  note.a = step.code == BUCKET and step.counter.used or ends
  note.ends = step.code == LEASES and ends or now + RESERVATION_MEMORY
end

local function take(step)
  if step.gap then close_gaps(step, step.gap) else charge(step, step.amount) end
  step.taken = step.amount
  if step.note then note_taken(step, step.counter.ends) end
end

-- Says whether the report that ends this late step's lease or reservation has come before it.
local function is_reported_already(step)
  local report = companion(step.note_key, step.counter, 1)
  if report.used == 0 then return false end
  -- Several replicas may have renewed a lease, and its ID may have been used again since.
  if step.code == LEASES then return report.a >= step.at end
  report.used, changed[step.note_key] = 0, true
  return true
end

-- Takes the amount whether it fits or not.
local function take_anyway(step)
  local note, due = step.note, step.due
  if due and note and is_reported_already(step) then
    -- With no amount, the step follows a charge that Redis ran late, perhaps after its report.
    if step.amount == 0 and note.used > 0 then
      refund(step, note.used, receipt_in(note))
      note.used, changed[step.note_key] = 0, true
    end
    return
  end
  if step.amount == 0 or due and due <= now then return end
  if step.code == LEASES and note and note.used > 0 then
    if due and due <= note.ends then return end
    refund(step, note.used, receipt_in(note))
  end
  if due then charge_late(step, step.amount) else charge(step, step.amount) end
  step.taken = step.amount
  if note then note_taken(step, due or step.counter.ends) end
end

local function renew(step)
  local note = step.note
  refund(step, note.used, receipt_in(note))
  charge(step, note.used)
  note.a, note.ends, changed[step.note_key] = step.counter.ends, step.counter.ends, true
end

-- Puts `amount` in the place of what the note holds, if there is one.
local function settle(step, amount)
  local note = step.note
  local held = note and note.used or 0
  if amount >= held then
    local charge_rest = step.due and charge_late or charge
    charge_rest(step, amount - held)
  elseif step.code ~= PACE then
    refund(step, held - amount, receipt_in(note))
  end
  if held > 0 then note.used, changed[step.note_key] = 0, true end
  -- A replica that is without Redis may hold the charge that this report ends, or a renewal of it.
  local may_be_early = held == 0 and (amount > 0 or step.was_granted or step.insists)
    or step.insists and step.code == LEASES
  if note and may_be_early then
    local report = companion(step.note_key, step.counter, 1)
    mark(step.note_key, report, RETRY_MEMORY)
    report.a = max(report.a, step.due and step.at or now)
  end
end

local function give_back(step)
  if step.amount == 0 then return end
  -- A lease that has been renewed or released since is no longer this call's to give back.
  local note = step.code == LEASES and step.note
  local is_renewed = note and step.receipt.used > 0 and note.a ~= step.receipt.ends
  if note and note.used == 0 or is_renewed then return end
  if step.code == PACE then
    give_turn_back(step, step.receipt.turn)
  else
    refund(step, step.amount, step.receipt)
    if step.receipt.used > step.size then steps.overflow(step.key, step.counter) end
  end
  if step.note then step.note.used, changed[step.note_key] = 0, true end
end

local function tally(step, fits)
  if step.insists then
    charge(step, step.amount)
  elseif fits then
    take(step)
  elseif step.over and step.amount > 0 then
    steps.overflow(step.key, step.counter)
  end
end

local function clear(step)
  local counter = step.counter
  counter.ends, counter.used, counter.a, counter.b, counter.slots = 0, 0, 0, 0, ""
  companion(step.key, counter, 1).used, changed[step.key] = 0, true
end

function steps.commit(call, step, fits)
  local op, memory = step.op, call.memory
  if call.action == GIVE_BACK then
    -- A retry has passed on the strength of this charge.
    if memory and memory.b > 0 then return step.code == LEASES and give_back(step) end
    if memory then memory.used, changed[call.once] = 0, true end
    return give_back(step)
  end
  if call.action ~= APPLY then return end
  if call.repeated and fits then memory.b, changed[call.once] = 1, true end
  if step.repeated then return end

  if step.cooling then mark(step.client_key, step.cooling, step.cooldown) end
  if op == TALLY then return tally(step, fits) end
  if not fits and not step.insists then return end

  if memory then
    mark(call.once, memory, RETRY_MEMORY)
    if not step.shadow then memory.a = max(memory.a, now + step.delay) end
  end
  -- Shadows are charged only if they all fit, as they would be if they were enforced.
  if step.renews then
    renew(step)
  elseif op == TAKE and (call.shadows_fit or not step.shadow) then
    take(step)
  elseif op == RECORD then
    settle(step, step.amount)
  elseif op == RELEASE then
    settle(step, 0)
  elseif op == RESTORE then
    take_anyway(step)
  elseif op == PUT_BACK then
    late.put_back(step)
    changed[step.key] = true
  elseif op == CLEAR then
    clear(step)
  elseif op == REFUND and not (step.due and step.due <= now) then
    refund(step, step.weight > 0 and min(step.amount, step.pool.usage.used) or step.amount)
  end
end

return steps
