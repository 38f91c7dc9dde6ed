-- Pools with priorities. A call must leave some of the pool free for the classes above its own, so
-- the lowest class is refused first. Only what those classes are likely to need is kept free.
--
-- The pool remembers what each class but the lowest has lately taken, and what it has been refused.
-- Both fade over the pool's *memory*, which is its period, or at most 10 s for leases. At a steady
-- rate they come to one memory's worth.
--
-- Example: a pool has 1000 a second, and the lower of two classes floods.
--   While the higher class is silent, the lower one gets 980.
--   The higher one asks for 300 a second. It gets them, and the lower one gets 620.

local run, records, counters = ...
local window, bucket, quota = counters.window, counters.bucket, counters.quota
local min, max, floor = math.min, math.max, math.floor

-- A class takes two slots: its time of update, what it had taken and been refused by then, and
-- which part of a full memory it had been watched for.
local DEMAND, DEMAND_BYTES = "<I6ddf", 2 * CONST.SLOT_BYTES
-- This part of the pool is kept for a higher class that has been silent.
local FOR_NEWCOMERS = 0.02
-- Each higher class that calls has up to this part kept free. What is kept of a bucket costs it
-- nothing of its rate.
local HEADROOM, HEADROOM_OF_LEASES, HEADROOM_OF_BUCKET = 0.06, 0.1, 0.2
-- With more higher classes than this, they divide the headroom of so many.
local CLASSES_WITH_FULL_HEADROOM = 3
-- Most leases end long before their period, so the demand for them fades in this time.
local MEMORY_OF_LEASES = 10000
-- Demand is forgotten after so many times its memory.
local MEMORIES_KEPT = 5
-- A class that has only just begun counts as watched for this part, since a few calls are no rate.
local LEAST_WATCHED = 0.05
-- The higher classes' demand can fall at any time, so no call is told to wait longer for it.
local LONGEST_WAIT_FOR_DEMAND = 60000

local priority = {}

local function memory_of(limit)
  return limit.kind == KIND.LEASES and min(limit.period, MEMORY_OF_LEASES) or limit.period
end

-- Returns what a class has lately taken and been refused, and how long it was watched, as of now.
local function demand_of(step, class)
  local slots, at = step.demand.slots, class * DEMAND_BYTES + 1
  if at > #slots then return 0, 0, 0 end
  local updated, taken, refused, watched = struct.unpack(DEMAND, slots, at)
  if updated == 0 then return 0, 0, 0 end
  local left = math.exp(min(updated - run.now, 0) / memory_of(step.limit))
  return taken * left, refused * left, 1 - (1 - watched) * left
end

-- Returns how much a class that has this demand is expected to need beyond its headroom.
local function expected_need(step, taken, refused, watched)
  local counter, limit = step.counter, step.limit
  if counter.shape == quota then
    local per_period = (taken + refused) / max(watched, LEAST_WATCHED)
    return per_period * (counter.ends - run.now) / limit.period
  end
  -- In a window, room comes back only a period after a lower class has taken it. By then the memory
  -- of what was refused for want of it has faded to about half.
  return limit.kind == KIND.WINDOW and 2 * refused or refused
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

-- Sets how much the step must leave `free`, and how much of that is `for_newcomers`.
function priority.open(step)
  local terms, limit = step.terms, step.limit
  local free, for_newcomers, higher_demand = 0, 0, 0
  if terms.classes > 1 then
    step.demand = records.open_companion(step.key, step.counter, COMPANION.DEMAND)
    local part = limit.kind == KIND.LEASES and HEADROOM_OF_LEASES
      or step.counter.shape == bucket and HEADROOM_OF_BUCKET or HEADROOM
    local size = limit.size * (limit.kind == KIND.LEASES and step.fraction or 1)
    step.headroom = size * part * min(CLASSES_WITH_FULL_HEADROOM / (terms.classes - 1), 1)
    for class = 0, terms.class - 1 do
      local taken, refused, watched = demand_of(step, class)
      free = free + min(taken, step.headroom) + expected_need(step, taken, refused, watched)
      higher_demand = higher_demand + taken
    end
    -- A call that needs nearly all of the pool must be able to pass while nobody else calls.
    if terms.class > 0 then
      for_newcomers = min(size * FOR_NEWCOMERS, max(size - limit.amount, 0))
    end
    free = floor(free + for_newcomers + 0.5)
  end
  step.free, step.for_newcomers = free, floor(for_newcomers + 0.5)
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
  if own_wait == WAIT.NEVER then own_wait = memory_of(limit) end
  local least_wait = counters.wait_for(step.counter, limit, size - step.for_newcomers, limit.amount)
  if least_wait == WAIT.NEVER then least_wait = 0 end
  return max(wait, least_wait, min(own_wait, LONGEST_WAIT_FOR_DEMAND))
end

-- Notes a step that has been carried out, and has changed the pool by so much.
function priority.note(step, change)
  local class, limit, record = step.terms.class, step.limit, step.demand
  if class + 1 == step.terms.classes then return end
  -- A lease that is released was still needed, while a refund or a settlement corrects a charge.
  local added = (limit.kind == KIND.LEASES or step.taken > 0) and step.taken or change
  local is_refused = limit.op == OP.TAKE and step.wait > 0
    and step.cause ~= CAUSE.SHARE and step.cause ~= CAUSE.COOLDOWN
  if added == 0 and not is_refused then return end

  local taken, refused, watched = demand_of(step, class)
  if is_refused then
    -- In a bucket and among leases, room comes back soon, so a little more of it is enough.
    local is_brief = limit.kind == KIND.LEASES or step.counter.shape == bucket
    local most = is_brief and max(step.headroom, limit.amount) or limit.size
    refused = min(refused + limit.amount, most)
  end
  local at = class * DEMAND_BYTES
  local slots = record.slots .. string.rep("\0", at - #record.slots)
  local demand = struct.pack(DEMAND, run.now, max(taken + added, 0), refused, watched)
  records.mark(record, min(MEMORIES_KEPT * memory_of(limit), CONST.LONGEST_WAIT))
  record.slots = string.sub(slots, 1, at) .. demand .. string.sub(slots, at + DEMAND_BYTES + 1)
end

return priority
