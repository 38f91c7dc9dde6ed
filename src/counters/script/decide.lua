-- Decides a batch of calls in order. Redis runs this in Lua 5.1, and the embedded store in 5.4.
-- Nothing is written until all are decided, because Redis does not undo the writes of a script
-- that fails. mod.rs packs the batch, unpacks the reply, and makes the other files here into the
-- functions in `modules`. Times are milliseconds.

local read = struct.unpack
local APPLY = 1
local LATER = 128 -- added to an action: a new time follows, as when a log is replayed
local TALLY, CHECK = 2, 3 -- 1 is to take, and a higher number is a step
local WRONG_CALENDAR = -2

local batch = table.remove(ARGV)
local now, is_manual, echo, calls, position = read("<dBBI2", batch)
-- A key outlives its counters a little, and longer when the clock is not the one that expires it.
local linger = 60000
-- Some managed services forbid TIME, and then the caller's clock serves.
local time = is_manual == 0 and redis.pcall("TIME")
if time and not time.err then now, linger = time[1] * 1000.0 + math.floor(time[2] / 1000), 1000 end
local has_one_clock = not (time and time.err)

local find, changed, save, SLOT, SLOT_BYTES, age_records = modules.records(now, linger)
local KINDS, wait_for, set_time = modules.kinds(now, SLOT, SLOT_BYTES, has_one_clock)
local steps -- loaded only by a batch that needs it
local function load_steps()
  steps = modules.steps(now, find, changed, KINDS, wait_for, SLOT, SLOT_BYTES)
end

-- The reply begins with the time, whose fraction tells apart the runs of one millisecond.
local reply, replied = { time and has_one_clock and now + time[2] % 1000 / 1000 or now }, 1
local action, once, call, mistimed -- of the call being decided. A mistimed one comes again.

-- Weighs a call's next counter and, through itself, the `left` - 1 after it. On the way back, when
-- it is known whether all fit, each is charged and reported, so the last comes first in the reply.
local function decide(left, fits)
  local key, id, code, op, size, amount, p, q, r, after = read("<I2I5BBddddd", batch, position)
  local kind, counter, step = KINDS[code], find(key, id), nil
  local wait, was_rewound = kind.age(counter, p, q, r)
  if was_rewound then changed[key] = true end

  if op > CHECK then
    if not steps then load_steps() end
    call = call or steps.begin(action, once)
    step, after = steps.read(left, batch, after, key, counter, code, size, amount, p, q, r)
    wait = steps.weigh(call, step, wait)
    if step.refuses then fits, mistimed = false, mistimed or wait == WRONG_CALENDAR end
  elseif wait or amount > size - counter.used then
    fits, mistimed = false, mistimed or wait
    wait = wait or wait_for(kind, counter, size, amount, p, q)
  end
  position = after
  if left > 1 then
    fits = decide(left - 1, fits)
  elseif call and call.cornered then
    fits = false
  end

  local at, full, used_before = replied, now, counter.used
  if step then
    if not mistimed then steps.commit(call, step, fits) end
  elseif wait and op == TALLY and action == APPLY and not mistimed then
    if not steps then load_steps() end
    steps.overflow(key, counter)
  end
  if fits and op < CHECK and action == APPLY then
    kind.charge(counter, amount, p, q)
    changed[key], full = true, counter.ends
  elseif counter.used > 0 then
    full = kind.free_at(counter, counter.used, p, q)
  end
  reply[at + 1] = counter.used
  reply[at + 2] = full
  reply[at + 3] = wait or 0
  replied = at + 3
  if step then
    reply[at + 4] = step.taken
    reply[at + 5] = step.delay
    reply[at + 6] = step.cause
    reply[at + 7] = counter.used - used_before
    replied = at + 7
  end
  return fits
end

for _ = 1, calls do
  local count
  action, count, once, position = read("<BI2I2", batch, position)
  if action > LATER then
    action, now, position = action - LATER, read("<d", batch, position)
    age_records(now)
    set_time(now)
    steps = nil
  end
  call, mistimed = nil, nil
  decide(count, true)
end

local values, echoed = save(), ""
if echo == 1 then
  for key = 1, #values do reply[replied + key] = #values[key] end
  replied, echoed = replied + #values, table.concat(values)
end
return struct.pack("<" .. string.rep("d", replied), unpack(reply)) .. echoed
