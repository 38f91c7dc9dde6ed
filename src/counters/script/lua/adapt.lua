-- Pools that adapt. Such a pool has a `fraction` of its size, which its reports decide.
--
-- Reports are gathered over an interval. If the backend was over a target in it, what it served is
-- all that it can serve. So the pool takes that size, less enough to drain the backend's queue in a
-- few intervals. Otherwise the pool grows, and the faster the further it is from its targets.
--
-- Fewer leases are fewer places. A rate is lowered by a `throttle`, a small bucket that calls
-- must also fit, because a smaller window would still let its calls through in bursts.
--
-- Example: a pool has 1000 a second and a target of 300 ms. Its backend slows down to 500 a second.
--   The latency passes 300 ms, and the pool drops to some 350 a second while the queue drains.
--   It then settles around 500, with a latency just below the target.

local run, records, counters = ...
local bucket = counters.bucket
local min, max, floor, ceil = math.min, math.max, math.floor, math.ceil

-- This record's `used` is the fraction in millionths, and `previous` what it was an interval ago.
local HEALTH, WHOLE = { first = "previous" }, 1000000
-- Its five slots hold when the interval began, the `level` that latency is compared with, how many
-- intervals in a row the pool has grown, the hits that were served, the reports that had a status,
-- and the errors. Then come the reports in each range of latency.
local TALLY = "<I6fHdI3I3I3I3I3I3I3I3I3I3I3I3I3I3I3"
local BEGAN, LEVEL, GROWTHS, SERVED, STATUSES, ERRORS, FIRST_RANGE = 1, 2, 3, 4, 5, 6, 7
-- The ranges end at these multiples of the target. The last one also has all that is slower.
local RANGES = { 0.125, 0.25, 0.375, 0.5, 0.625, 0.75, 0.875, 1, 1.25, 1.5, 2, 3, 5 }
local MAX_REPORTS = 2 ^ 24 - 1

-- An interval lasts twice the latency target, and at least this long and this many reports.
local MIN_INTERVAL, MIN_REPORTS = 250, 30
-- A pool has its full size again after no report for this long, and for two more intervals.
local SILENCE = 10000
-- A receipt waits this long for its report, and for ten times the latency target more.
local REPORT_WAIT = 60000
-- A pool that shrinks aims for this part of the latency target.
local AIM = 0.7
-- Latency that moves by this part of the target has risen or fallen.
local RISE, FALL = 0.05, 0.02
-- After so many growths, a latency that has crept up counts as the usual one.
local GROWTHS_PER_LEVEL = 8
-- These bound what one interval multiplies by.
local DEEPEST_CUT, SLIGHTEST_CUT, MOST_GROWTH = 0.6, 0.97, 1.25
-- The throttle has room, for each class, for this many milliseconds and at least this many calls.
local BURST_TIME, BURST_CALLS = 40, 4
-- A slow rate is counted over so many periods, so that a fraction of it is still a whole number.
local FINE_PERIODS = 64

local adapt = {}

-- Gives the step its pool's `fraction`, and its `places` or `throttle` if the pool has shrunk.
function adapt.open(step)
  local limit = step.limit
  local health = records.open_companion(step.key, step.counter, COMPANION.HEALTH, HEALTH)
  local fraction = health.used > 0 and max(health.used / WHOLE, step.terms.floor) or 1
  step.health, step.fraction = health, fraction
  if fraction == 1 then return end
  if limit.kind == KIND.LEASES then
    -- Lower classes make way first, so the highest keeps its places for one more interval.
    local is_highest = step.terms.class == 0 and step.terms.classes > 1
    local part = is_highest and max(fraction, health.previous / WHOLE) or fraction
    step.places = min(max(floor(limit.size * part), 1), limit.size)
    return
  end
  local periods = limit.rate < 1000 and FINE_PERIODS or 1
  local rate = ceil(limit.rate * periods * fraction) * 1.0
  step.throttle_limit = { period = limit.period * periods, rate = rate }
  step.throttle = records.open_companion(step.key, step.counter, COMPANION.THROTTLE, bucket)
  counters.age(step.throttle, step.throttle_limit)
end

-- Says how long the step must wait for the throttle. A higher class may run further ahead of it.
function adapt.weigh(step)
  local limit, terms = step.throttle_limit, step.terms
  local burst = max(limit.rate * BURST_TIME / limit.period, BURST_CALLS * step.limit.amount)
  local level = ceil(burst * (terms.classes - terms.class))
  local wait = counters.wait_for(step.throttle, limit, max(level, 1), 1)
  if wait > 0 then step.cause = CAUSE.SHRUNK end
  return wait
end

-- Notes that the step has taken its amount.
function adapt.take(step)
  if step.throttle then counters.advance(step.throttle, step.throttle_limit, step.limit.amount) end
  if step.receipt and step.limit.kind ~= KIND.LEASES then
    step.receipt.ends = run.now + REPORT_WAIT + 10 * step.terms.latency
  end
end

local function interval_of(terms)
  return max(2 * terms.latency, MIN_INTERVAL)
end

local function new_tally(level, growths)
  local tally = { run.now, level, growths }
  for place = SERVED, FIRST_RANGE + #RANGES - 1 do tally[place] = 0 end
  return tally
end

-- Returns the 95th percentile of so many durations, as a multiple of the target.
local function latency_of(tally, durations)
  local left, low = durations * 0.95, 0
  for range, high in ipairs(RANGES) do
    local count = tally[FIRST_RANGE + range - 1]
    if count > 0 and left <= count then return low + (high - low) * left / count end
    left, low = left - count, high
  end
  return 0
end

-- Returns the factor that would bring the latency to this part of its target.
local function factor_for(step, aim, latency, length)
  if latency == 0 then return MOST_GROWTH end
  -- With leases, the latency follows their number. With a rate, it follows the backend's queue.
  if step.limit.kind == KIND.LEASES then return math.sqrt(aim / latency) end
  return 1 + (aim - latency) * step.terms.latency / (3 * length)
end

-- Returns the pool's next fraction, and the tally of its next interval.
local function end_interval(step, tally, durations)
  local limit, terms, length = step.limit, step.terms, run.now - tally[BEGAN]
  local latency, errors = latency_of(tally, durations), tally[ERRORS] / max(tally[STATUSES], 1)
  local level, growths = tally[LEVEL], tally[GROWTHS]

  -- Close below the target, only a latency that follows the pool's size shows a queue.
  local shows_queue = latency > level + RISE or growths == 0 and latency < level - FALL
  local is_over = latency > 1 or terms.errors > 0 and errors > terms.errors
  local served = limit.kind == KIND.LEASES
    and step.counter.used / max(limit.size, 1) * (1 - errors)
    or tally[SERVED] * limit.period / length / max(limit.rate, 1)
  -- A pool that is mostly unused holds nothing back, so its size is not why the backend is well.
  if not is_over and served < step.fraction / 2 then
    return step.fraction * MOST_GROWTH ^ (length / interval_of(terms)), new_tally(latency, 0)
  end
  if is_over or step.fraction < 1 and latency > AIM and shows_queue then
    local factor = min(max(factor_for(step, AIM, latency, length), DEEPEST_CUT), SLIGHTEST_CUT)
    if limit.kind == KIND.LEASES then served = min(served, step.fraction) end
    return served * factor, new_tally(latency, 0)
  end

  growths = min(growths + 1, 2 ^ 15)
  local factor = min(factor_for(step, max(0.8, (latency + 1) / 2), latency, length), MOST_GROWTH)
  -- Errors give no warning before they come, so growth starts slowly.
  if terms.errors > 0 then
    factor = min(factor, 1 + (terms.errors - errors) / 2 * growths * max(length / 500, 1))
  end
  level = growths % GROWTHS_PER_LEVEL == 0 and latency or min(level, latency)
  return step.fraction * factor, new_tally(level, growths)
end

-- Learns from the report of a response. Only a request that the pool has admitted has a receipt, so
-- a refusal does not pass for a quick answer, and no report counts twice.
function adapt.learn(step)
  local terms, health = step.terms, step.health
  if step.receipt.used == 0 or terms.duration < 0 and terms.error < 0 then return end
  local tally = health.used > 0 and { struct.unpack(TALLY, health.slots) } or new_tally(0, 0)
  if terms.error >= 0 then
    tally[STATUSES], tally[ERRORS] = tally[STATUSES] + 1, tally[ERRORS] + terms.error
  end
  if terms.error <= 0 then tally[SERVED] = tally[SERVED] + step.receipt.used end
  if terms.duration >= 0 and terms.latency > 0 then
    local range, latency = 1, terms.duration / terms.latency
    while range < #RANGES and latency > RANGES[range] do range = range + 1 end
    tally[FIRST_RANGE + range - 1] = tally[FIRST_RANGE + range - 1] + 1
  end

  local durations, fraction = 0, step.fraction
  for place = FIRST_RANGE, FIRST_RANGE + #RANGES - 1 do durations = durations + tally[place] end
  local reports, interval = max(durations, tally[STATUSES]), interval_of(terms)
  if run.now < tally[BEGAN] or reports >= MAX_REPORTS then
    tally = new_tally(0, 0)
  elseif reports >= MIN_REPORTS and run.now >= tally[BEGAN] + interval then
    health.previous = ceil(fraction * WHOLE)
    fraction, tally = end_interval(step, tally, durations)
    step.fraction = min(max(fraction, terms.floor), 1)
  end
  records.mark(health, SILENCE + 2 * interval)
  health.used = floor(step.fraction * WHOLE + 0.5)
  health.slots = struct.pack(TALLY, unpack(tally))
end

return adapt
