-- Pools with priorities. A call must leave some of the pool free for the classes above its own, so
-- the lowest class is refused first. Only what those classes are likely to need is kept free.
--
-- The pool remembers what each class but the lowest has lately taken, and what it has been refused.
-- Both fade with the limit's period, so at a steady rate they come to one period's worth.
--
-- Example: a pool has 1000 a second, and the lower of two classes floods.
--   While the higher class is silent, the lower one gets 980.
--   The higher one asks for 300 a second. It gets them, and the lower one gets 620.

local run, records, counters = ...
local window, bucket, quota = counters.window, counters.bucket, counters.quota
local min, max, floor, ceil = math.min, math.max, math.floor, math.ceil

-- A class's time of update, and what it had taken and been refused by then, take two slots.
local DEMAND, DEMAND_BYTES = "<I6ddI4", 2 * CONST.SLOT_BYTES
-- This part of the pool is kept for a higher class that has been silent.
local FOR_NEWCOMERS = 0.02
-- Each higher class that calls has up to this part kept free. What is kept of a bucket costs it
-- nothing of its rate.
local HEADROOM, HEADROOM_OF_LEASES, HEADROOM_OF_BUCKET = 0.06, 0.1, 0.2
-- With more higher classes than this, they divide the headroom of so many.
local CLASSES_WITH_FULL_HEADROOM = 3
-- Demand is forgotten after so many periods.
local PERIODS_REMEMBERED = 5
-- What is kept free changes, so a call that it refuses is told to wait no longer than this.
local LONGEST_WAIT = 60000

local priority = {}

-- Returns what a class has lately taken and been refused, as of now.
local function demand_of(step, class)
  local slots, at = step.demand.slots, class * DEMAND_BYTES + 1
  if at > #slots then return 0, 0 end
  local updated, taken, refused = struct.unpack(DEMAND, slots, at)
  local left = math.exp(min(updated - run.now, 0) / step.limit.period)
  return taken * left, refused * left
end

-- Returns how much a class that has this demand is expected to need beyond its headroom.
local function expected_need(step, taken, refused, headroom)
  local counter, limit = step.counter, step.limit
  if counter.shape == quota then
    return (taken + refused) * (counter.ends - run.now) / limit.period
  end
  -- In a window, room comes back only a period after a lower class has taken it. By then the memory
  -- of what was refused for want of it has faded to about half.
  return limit.kind == KIND.WINDOW and 2 * refused or min(refused, headroom)
end

-- Gives the step `in_class`, which is the pool as fair.lua is to divide it among one class: with a
-- counter of that class's own, and only the part of the pool that is left for it.
local function open_class(step, part)
  local limit, number = {}, COMPANION.CLASS * (step.terms.class + 1)
  for field, value in pairs(step.limit) do limit[field] = value end
  limit.size, limit.rate = max(floor(limit.size * part), 1), max(floor(limit.rate * part), 1) * 1.0
  local counter = records.open_companion(step.key, step.counter, number, step.counter.shape)
  counters.age(counter, limit)
  step.in_class = {
    key = step.key, client_key = step.client_key, weight = step.weight,
    counter = counter, limit = limit,
  }
end

-- Sets how much the step must leave `free`.
function priority.open(step)
  local terms, limit = step.terms, step.limit
  local free, higher_demand = 0, 0
  if terms.classes > 1 then
    step.demand = records.open_companion(step.key, step.counter, COMPANION.DEMAND)
    local part = limit.kind == KIND.LEASES and HEADROOM_OF_LEASES
      or step.counter.shape == bucket and HEADROOM_OF_BUCKET or HEADROOM
    local size = limit.size * (limit.kind == KIND.LEASES and step.fraction or 1)
    local headroom = ceil(size * part * min(CLASSES_WITH_FULL_HEADROOM / (terms.classes - 1), 1))
    for class = 0, terms.class - 1 do
      local taken, refused = demand_of(step, class)
      free = free + min(taken, headroom) + expected_need(step, taken, refused, headroom)
      higher_demand = higher_demand + taken
    end
    if terms.class > 0 then free = floor(free + size * FOR_NEWCOMERS + 0.5) end
  end
  step.free = free
  if step.weight then
    local kept = step.counter.shape == window and free or 0
    local taken_part = (higher_demand + kept) / max(limit.rate, 1)
    open_class(step, (step.fraction or 1) - taken_part)
  end
end

-- Says how long the step must wait, where it would wait this long in a pool with no classes. Leases
-- are also held to the size that their pool has shrunk to.
function priority.weigh(step, wait)
  local limit = step.limit
  local size = step.places or limit.size
  if size == limit.size and step.free == 0 then return wait end
  local own_wait = counters.wait_for(step.counter, limit, size - step.free, limit.amount)
  if own_wait == 0 then return wait end
  if wait == 0 then
    step.cause = step.counter.used + limit.amount > size and CAUSE.SHRUNK or CAUSE.PRIORITY
  end
  local longest = min(limit.period, LONGEST_WAIT)
  return max(wait, own_wait == WAIT.NEVER and longest or min(own_wait, longest))
end

-- Notes what a call has asked of the pool.
function priority.note(step, is_taken)
  local class, limit, record = step.terms.class, step.limit, step.demand
  local is_too_large = limit.amount > limit.size
  if class + 1 == step.terms.classes or limit.op ~= OP.TAKE or step.is_renewal or is_too_large then
    return
  end
  local taken, refused = demand_of(step, class)
  if is_taken then
    taken = taken + limit.amount
  elseif step.wait ~= 0 and step.cause ~= CAUSE.SHARE and step.cause ~= CAUSE.COOLDOWN then
    refused = min(refused + limit.amount, limit.size)
  end
  local at = class * DEMAND_BYTES
  local slots = record.slots .. string.rep("\0", at - #record.slots)
  records.mark(record, min(PERIODS_REMEMBERED * limit.period, CONST.LONGEST_WAIT))
  record.slots = string.sub(slots, 1, at) .. struct.pack(DEMAND, run.now, taken, refused, 0)
    .. string.sub(slots, at + DEMAND_BYTES + 1)
end

return priority
