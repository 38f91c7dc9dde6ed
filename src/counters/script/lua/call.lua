-- Returns the function that decides any one call, however it ends and whatever it does.
--
-- A call is a list of steps, one for each counter. First every step is weighed, which says how long
-- it would have to wait. The call fits if no step has to. Then every step is carried out, last
-- first, and its reading goes into the reply. steps.lua says what a step does.

local batch, has_one_clock, origins, loaded, changed, expiries, partly_read = ...
local read = struct.unpack

-- The modules share this table. Its `now` changes between calls only when a log is replayed.
local run = { now = 0, has_one_clock = has_one_clock, origins = origins }
local records = load_module("records", run, loaded, changed, expiries, partly_read)
local counters = load_module("counters", run)
local regions = origins and load_module("regions", run, records, counters, origins)
local weigh, carry_out = load_module("steps", run, records, counters, regions)

-- This record remembers a call by its idempotency key. `turn` is when the call may go on under a
-- pace, and `was_repeated` is 1 once a retry has passed. `used` is RETRY_OF_PEER if the call was
-- made in another region.
local RETRY = { first = "turn", second = "was_repeated" }
local RETRY_OF_PEER = 2

local limits = {}

local function limit_at(at)
  if not limits[at] then
    local id, kind, op, is_shadow, is_alternative, is_unconditional, sharing, is_last, size, amount,
      period, rate, slot_width, starts, boundary, finish, after = read(LAYOUT.LIMIT, batch, at)
    limits[at] = {
      id = id, kind = kind, op = op, size = size, amount = amount, sharing = sharing,
      period = period, rate = rate, slot_width = slot_width,
      starts = starts, boundary = boundary, finish = finish,
      is_shadow = is_shadow == 1, is_alternative = is_alternative == 1,
      is_unconditional = is_unconditional == 1, next_at = is_last == 0 and after,
    }
  end
  return limits[at]
end

-- A call is also a list of its steps. It starts with room for three, and fits until one does not.
local function new_call(action)
  return { false, false, false, step_count = 0, action = action, fits = true, shadows_fit = true }
end

-- `taken`, `delay` and `cause` become part of the step's reading.
local function new_step(key_number, limit)
  local key = records.open_key(key_number)
  local counter = records.open(key, limit.id, counters.shapes[limit.kind])
  return { key = key, limit = limit, counter = counter, wait = 0, taken = 0, delay = 0, cause = 0 }
end

-- Reads a plain call that did not fit. Returns it, and where the next call's entry is.
local function read_plain_call(at)
  local call = new_call(ACTION.APPLY)
  repeat
    local tag, key, argument, after = read(LAYOUT.ENTRY, batch, at)
    while argument do
      local limit = limit_at(argument)
      local step = new_step(key, limit)
      if limit.op == OP.RESTORE then step.late = { at = run.now, due = limit.boundary } end
      call.step_count = call.step_count + 1
      call[call.step_count], argument = step, limit.next_at
    end
    at = after
  until tag == ENTRY.LAST_KEY
  return call, at
end

local function read_step(action, at)
  local key, limit, receipt_key, client_key, was_granted, may_be_early, cooldown_count,
    part_count, is_late, has_pool, cooldown, max_delay, weight, after = read(LAYOUT.STEP, batch, at)
  local step = new_step(key, limit_at(limit))
  if receipt_key > 0 then
    step.receipt_key = records.open_key(receipt_key)
    step.was_granted, step.may_be_early = was_granted == 1, may_be_early == 1
  end
  if client_key > 0 then step.client_key = records.open_key(client_key) end
  if cooldown_count > 0 then
    step.cooldown = cooldown
    if cooldown_count > 1 then step.cooldowns = { cooldown } end
    for place = 2, cooldown_count do
      step.cooldowns[place], after = read(LAYOUT.COOLDOWN, batch, after)
    end
  end
  if part_count > 0 then
    local parts_at = after
    after = after + part_count * CONST.SLOT_BYTES
    step.parts = string.sub(batch, parts_at, after - 1)
  end
  if has_pool == 1 then
    local terms = {}
    terms.class, terms.classes, terms.latency, terms.errors, terms.floor, terms.duration,
      terms.error, after = read(LAYOUT.POOL, batch, after)
    step.terms = terms
  end
  if weight > 0 then step.weight = weight end
  if step.limit.kind == KIND.PACE then step.max_delay = max_delay end

  if action == ACTION.GIVE_BACK then
    local charge = {}
    charge.at, charge.ends, charge.used, charge.turn, after = read(LAYOUT.CHARGE, batch, after)
    step.charge = charge
  elseif is_late == 1 then
    local late = {}
    late.at, late.due, late.total, late.loss, late.empty_at, after = read(LAYOUT.LATE, batch, after)
    step.late = late
  end
  return step, after
end

-- Reads a call that comes as steps. Returns it, and where the next call's entry is.
local function read_call(retry_key, at)
  local action, step_count, after = read(LAYOUT.CALL, batch, at)
  local call = new_call(action)
  call.step_count = step_count
  if retry_key > 0 then
    call.retry = records.open(records.open_key(retry_key), 0, RETRY)
    call.is_retry = call.retry.used > 0 and action ~= ACTION.GIVE_BACK
    call.is_retry_of_peer = call.is_retry and call.retry.used == RETRY_OF_PEER
  end
  for place = 1, step_count do call[place], after = read_step(action, after) end
  return call, after
end

-- Weighs all steps, and sets whether the call `fits` and whether its shadows would too. Returns
-- false if the call must come again with other periods for a quota.
local function weigh_call(call)
  local periods_are_right, has_alternatives, has_fitting_alternative = true, false, false
  for place = 1, call.step_count do
    local step = call[place]
    step.wait = weigh(call, step)
    if step.wait ~= 0 then
      call.fits, call.shadows_fit = call.fits and step.limit.is_shadow, false
      if not (step.terms or step.limit.is_shadow) then call.is_refused_elsewhere = true end
      periods_are_right = periods_are_right and step.wait ~= WAIT.WRONG_CALENDAR
    end
    if step.limit.is_alternative then
      has_alternatives, has_fitting_alternative = true, has_fitting_alternative or step.wait == 0
    end
  end
  if has_alternatives and not has_fitting_alternative then call.fits = false end
  return periods_are_right
end

-- Decides the call whose entry is at `at`. Its parts go into `reply`, after the first `replied`.
-- Returns how many parts that makes, and where the next call's entry is.
return function(at, now, reply, replied)
  run.now = now
  local tag, key, _, after = read(LAYOUT.ENTRY, batch, at)
  local call
  if tag == ENTRY.STEPS then
    call, at = read_call(key, after)
  else
    call, at = read_plain_call(at)
  end
  -- Another region's call changes nothing if it has come before, or has come too early.
  local problem = origins and origins.of_call and regions.admit(call)
  if problem then call.action = ACTION.LOOK end
  local periods_are_right = weigh_call(call)
  if problem == PROBLEM.OUT_OF_ORDER then call[1].wait = 1 end

  local readings = CONST.READINGS_FOLLOW
  for place = call.step_count, 1, -1 do
    local step = call[place]
    local counter, change = step.counter, periods_are_right and carry_out(call, step) or 0
    readings = readings .. struct.pack(
      LAYOUT.READING, counter.used, counters.empty_at(counter, step.limit), step.wait, step.taken,
      step.delay, change, step.cause, (step.is_retry or problem == PROBLEM.REPEAT) and 1 or 0,
      step.is_retry and call.is_retry_of_peer and 1 or 0, step.fraction or 1
    )
  end
  local is_of_peer = call.is_retry_of_peer or not call.is_retry and origins and origins.of_call
  if is_of_peer and call.retry and call.retry.used > 0 then call.retry.used = RETRY_OF_PEER end
  local key_numbers, last_part = records.close(reply, replied + 1)
  reply[replied + 1] = readings .. key_numbers
  return last_part, at
end
