-- Returns the two functions that every step goes through: `weigh` and `carry_out`.
--
-- A step has its `limit`, which says what to do (`op`) and with what `amount`, and its `counter`.
-- It may also have:
--   receipt_key  the key that remembers what its lease or reservation has taken; see receipts.lua
--   parts        what each input adds to a priced estimate or settlement, packed as slots
--   client_key   the key of its client's cooldown, and of its share of a fair pool
--   cooldown     how long a refusal keeps the client out; with 0, only a running cooldown counts
--   cooldowns    where the cooldown grows, its length for each offence in turn
--   weight       its client's weight in a fair pool; see fair.lua
--   terms        its class in a pool, and that pool's targets; see priority.lua and adapt.lua
--   max_delay    how long it can wait for its turn under a pace; see pace.lua
--   charge       the earlier charge that it gives back
--   late         the times of something that happened without Redis or elsewhere; see late.lua
--   projection   its region's share of the counter, while another is cut off; see regions.lua

local run, records, counters, regions = ...
local max, min = math.max, math.min

-- A client's offences are forgotten this long after its last cooldown has ended.
local OFFENCE_MEMORY = 86400000

local adapt, fair, late, pace, priority, receipts

-- Adds an amount to the step's counter, as of when it happened.
local function charge(step, amount)
  if step.late then return late.add_usage(step, amount) end
  amount = min(amount, CONST.MAX_AMOUNT - step.counter.used)
  if amount == 0 then return end
  counters.advance(step.counter, step.limit, amount)
  if step.in_class then counters.advance(step.in_class.counter, step.in_class.limit, amount) end
  if step.weight then fair.charge(step.in_class or step, amount) end
end

local function refund(step, amount, earlier_charge)
  if amount == 0 or step.counter.used == 0 then return end
  counters.refund(step.counter, step.limit, amount, earlier_charge)
  if step.in_class then counters.refund(step.in_class.counter, step.in_class.limit, amount) end
  if step.weight then fair.refund(step.in_class or step, amount) end
end

-- Returns the record that shows a cooldown, or that a hit has gone over a tally.
local function penalty(step, key)
  return records.open_companion(key, step.counter, COMPANION.PENALTY)
end

-- Returns the record whose `used` is the number of cooldowns that the client has had in a row.
local function offences(step, key)
  return records.open_companion(key, step.counter, COMPANION.OFFENCES)
end

-- Returns the length of the cooldown for the client's latest offence, after so many `more`.
local function cooldown_length(step, more)
  local lengths = step.cooldowns
  if not lengths then return step.cooldown end
  return lengths[min(max(offences(step, step.client_key).used + more, 1), #lengths)]
end

local function start_cooldown(step)
  local length = cooldown_length(step, 1)
  records.mark(penalty(step, step.client_key), length)
  if step.cooldowns then
    local record = offences(step, step.client_key)
    local count = record.used + 1
    records.mark(record, length + OFFENCE_MEMORY)
    record.used = count
  end
end

-- Loads the modules that the step needs, and brings its records up to date. Returns true if the
-- caller has named the wrong periods for a quota.
local function prepare(step)
  local periods_are_wrong = counters.age(step.counter, step.limit)
  if step.late then late = late or load_module("late", run, records, counters) end
  if step.limit.sharing ~= SHARING.NONE then regions.open(step) end
  if step.max_delay then pace = pace or load_module("pace", run, counters, refund) end
  if step.receipt_key then
    receipts = receipts or load_module("receipts", run, records, charge, refund)
    receipts.open(step)
  end
  if step.terms then
    if step.terms.floor > 0 then
      adapt = adapt or load_module("adapt", run, records, counters)
      adapt.open(step)
    end
    priority = priority or load_module("priority", run, records, counters)
    priority.open(step)
  end
  if step.weight then
    fair = fair or load_module("fair", run, records, counters)
    periods_are_wrong = fair.open(step.in_class or step) or periods_are_wrong
  end
  return periods_are_wrong
end

-- Lengthens a wait by the client's cooldown, and notes if this refusal starts one.
local function weigh_cooldown(call, step, wait)
  local cooldown = penalty(step, step.client_key)
  if cooldown.used > 0 then
    -- The clock has stepped back, or the policy has shortened the cooldown.
    local length = cooldown_length(step, 0)
    if length > 0 and cooldown.ends > run.now + length then records.mark(cooldown, length) end
    step.cause = CAUSE.COOLDOWN
    return max(wait, cooldown.ends - run.now)
  end
  step.starts_cooldown = wait > 0 and step.cooldown > 0 and step.cause ~= CAUSE.DEADLINE
    and call.action == ACTION.APPLY
  return step.starts_cooldown and max(wait, cooldown_length(step, 1)) or wait
end

local function weigh_request(call, step)
  local limit = step.limit
  if limit.kind == KIND.LEASES and step.receipt and step.receipt.used > 0 then
    step.is_renewal = true
    return 0
  end
  local wait = counters.wait_for(step.counter, limit, limit.size, limit.amount)
  if wait == WAIT.NEVER then return wait end

  if step.max_delay and limit.op == OP.TAKE then
    wait = pace.weigh(step, wait)
  elseif step.weight then
    local for_share = fair.weigh(step.in_class or step)
    if for_share > 0 and wait == 0 then step.cause = CAUSE.SHARE end
    wait = max(wait, for_share)
  end
  return step.cooldown and weigh_cooldown(call, step, wait) or wait
end

-- A tally counts as a plain fixed window does. An amount of 0 fits a full counter too, until some
-- hit has gone over it.
local function weigh_tally(step)
  local room = step.limit.size - step.counter.used
  local is_over = step.limit.amount > room or room == 0 and penalty(step, step.key).used > 0
  return is_over and step.counter.ends - run.now or 0
end

-- Says how long the step would have to wait, or gives a WAIT code. It charges nothing.
local function weigh(call, step)
  local op, periods_are_wrong = step.limit.op, prepare(step)
  -- A lease has an ID of its own, and may have been released since the first try.
  if call.is_retry and step.limit.kind ~= KIND.LEASES then
    step.is_retry = true
    if step.max_delay then step.delay = max(call.retry.turn - run.now, 0) end
    return 0
  end

  local only_takes_off = step.charge or op == OP.REFUND or op == OP.RELEASE or op == OP.CLEAR
  if only_takes_off or op == OP.PUT_BACK then return 0 end
  if periods_are_wrong then return WAIT.WRONG_CALENDAR end
  if op ~= OP.TAKE and op ~= OP.CHECK and op ~= OP.TALLY then return 0 end
  local wait = op == OP.TALLY and weigh_tally(step) or weigh_request(call, step)
  if step.is_renewal or wait == WAIT.NEVER then return wait end
  -- The client is not to blame for these waits, so they start no cooldown.
  if step.terms then wait = priority.weigh(step, wait) end
  if wait == 0 and step.throttle then wait = adapt.weigh(step) end
  return wait == 0 and step.projection and regions.weigh(step) or wait
end

local function take(step)
  if step.gap then pace.take_gap(step) else charge(step, step.limit.amount) end
  step.taken = step.limit.amount
  if step.receipt then receipts.write(step, step.counter.ends) end
  if step.fraction then adapt.take(step) end
end

-- Takes the amount whether it fits or not.
local function restore(step)
  local amount, due = step.limit.amount, step.late and step.late.due
  if step.receipt and not receipts.prepare_restore(step) then return end
  if amount == 0 or due and due <= run.now then return end
  charge(step, amount)
  step.taken = amount
  if step.receipt then receipts.write(step, due or step.counter.ends) end
end

-- Remembers for the rest of the period that a hit went over a tally, and was not charged.
local function note_overflow(step)
  local overflow = penalty(step, step.key)
  if overflow.used == 0 then records.mark(overflow, step.counter.ends - run.now) end
end

local function tally(call, step)
  if step.limit.is_unconditional then
    charge(step, step.limit.amount)
  elseif call.fits then
    take(step)
  elseif step.wait ~= 0 and step.limit.amount > 0 then
    note_overflow(step)
  end
end

local function give_back(call, step)
  local limit = step.limit
  if call.retry and call.retry.was_repeated > 0 then
    -- A retry has passed on the strength of this charge. Only its lease was its own.
    if limit.kind ~= KIND.LEASES then return end
  elseif call.retry then
    call.retry.used, call.retry.is_changed = 0, true
  end
  if limit.amount == 0 or step.receipt and receipts.is_lease_gone(step) then return end

  if step.max_delay then
    pace.give_back(step)
  else
    refund(step, limit.amount, step.charge)
    if step.charge.used > limit.size then note_overflow(step) end
  end
  if step.receipt then records.remove(step.receipt) end
end

-- Does what the step's `op` says, for a call that fits.
local function apply(call, step)
  local op, amount = step.limit.op, step.limit.amount
  if step.fraction and (op == OP.KEEP or op == OP.RELEASE) then adapt.learn(step) end
  if step.is_renewal then
    receipts.renew(step)
  elseif op == OP.TAKE then
    -- Shadows are charged only if they all fit, as they would be if they were enforced.
    if call.shadows_fit or not step.limit.is_shadow then take(step) end
  elseif op == OP.RECORD or op == OP.RELEASE then
    local spent = op == OP.RECORD and amount or 0
    if step.receipt then receipts.settle(step, spent) else charge(step, spent) end
  elseif op == OP.KEEP then
    records.remove(step.receipt)
  elseif op == OP.REFUND then
    if step.late and step.late.due <= run.now then return end
    refund(step, step.weight and min(amount, (step.in_class or step).pool.usage.used) or amount)
  elseif op == OP.RESTORE then
    restore(step)
  elseif op == OP.PUT_BACK then
    late.put_back(step)
  elseif op == OP.CLEAR then
    if step.late and step.late.due <= run.now then return end
    local is_partial = step.late and amount < step.counter.used
    if is_partial then refund(step, amount) else records.remove(step.counter) end
    records.remove(penalty(step, step.key))
    records.remove(offences(step, step.key))
  end
end

local function act(call, step)
  if call.action == ACTION.GIVE_BACK then return give_back(call, step) end
  if call.action == ACTION.LOOK then return end

  local retry = call.retry
  if call.is_retry and call.fits then retry.was_repeated, retry.is_changed = 1, true end
  if step.is_retry then return end
  if step.starts_cooldown then start_cooldown(step) end
  if step.limit.op == OP.TALLY then return tally(call, step) end
  if not call.fits and not step.limit.is_unconditional then return end

  if retry then
    records.mark(retry, CONST.RETRY_MEMORY)
    if not step.limit.is_shadow then retry.turn = max(retry.turn, run.now + step.delay) end
  end
  apply(call, step)
end

-- Carries out a step, once all of the call's steps are weighed. Returns the change of its counter.
local function carry_out(call, step)
  local used_before = step.counter.used
  act(call, step)
  local change = step.counter.used - used_before
  -- On a Cluster, a pool does not see the calls that a client's own limits refuse.
  if step.terms and call.action ~= ACTION.LOOK and not call.is_refused_elsewhere then
    priority.note(step, change)
  end
  if step.limit.sharing ~= SHARING.NONE then regions.note(step, change) end
  return change
end

return weigh, carry_out
