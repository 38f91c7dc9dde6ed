-- Decides a batch of calls in order. Redis runs this in Lua 5.1, and the embedded store in 5.4.
-- Nothing is written until all are decided, because Redis does not undo the writes of a script
-- that fails. mod.rs packs the batch, unpacks the reply, and makes the other files here into the
-- functions in `modules`. Times are milliseconds.

local read = struct.unpack
local APPLY = 1
local TAKE, CHECK = 1, 2 -- a higher number is a step

local batch = ARGV[1]
local now, calls, position = read("<dI2", batch)
-- A key outlives its counters a little, and longer when the clock is not the one that expires it.
local linger = 60000
if now == 0 then
  local time = redis.call("TIME")
  now, linger = time[1] * 1000.0 + math.floor(time[2] / 1000), 1000
end

local find, changed, save, SLOT, SLOT_BYTES = modules.records(now, linger)
local KINDS, wait_for = modules.kinds(now, SLOT, SLOT_BYTES)
local steps -- loaded only by a batch that has one

local reply, replied = { now }, 1
local pending = {} -- eight values for each counter of the call being decided

for _ = 1, calls do
  local action, count, once
  action, count, once, position = read("<BI2I2", batch, position)
  local fits, call = true, nil

  for at = 0, 8 * (count - 1), 8 do
    local key, id, code, op, size, amount, p, q, r
    key, id, code, op, size, amount, p, q, r, position = read("<I2I5BBddddd", batch, position)
    local kind, counter, step = KINDS[code], find(key, id), false
    local wait = kind.age(counter, p, q, r)

    if op > CHECK then
      steps = steps or modules.steps(now, find, changed, KINDS, wait_for, SLOT, SLOT_BYTES)
      call = call or steps.begin(action, once)
      step, position = steps.read(batch, position, key, counter, code, size, amount, p, q, r)
      wait = steps.weigh(call, step, wait)
      fits = fits and not step.refuses
    else
      wait = wait or wait_for(kind, counter, size, amount, p, q)
      fits = fits and wait == 0
    end
    pending[at + 1], pending[at + 2], pending[at + 3], pending[at + 4] = counter, kind, p, q
    pending[at + 5], pending[at + 6], pending[at + 7] = step, wait, key
    pending[at + 8] = op == TAKE and action == APPLY and amount
  end

  for at = 0, 8 * (count - 1), 8 do
    local counter, kind, p, q = pending[at + 1], pending[at + 2], pending[at + 3], pending[at + 4]
    local step, amount, full = pending[at + 5], pending[at + 8], now
    if step then steps.commit(call, step, fits) end
    if fits and amount then
      kind.charge(counter, amount, p, q)
      changed[pending[at + 7]], full = true, counter.ends
    elseif counter.used > 0 then
      full = kind.free_at(counter, counter.used, p, q)
    end
    reply[replied + 1], reply[replied + 2], reply[replied + 3] = counter.used, full, pending[at + 6]
    replied = replied + 3
    if step then
      reply[replied + 1], reply[replied + 2] = step.taken, step.delay
      reply[replied + 3], replied = step.cause, replied + 3
    end
  end
end

save()
return struct.pack("<" .. string.rep("d", replied), unpack(reply))
