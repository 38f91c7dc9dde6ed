-- Does arithmetic on a counter of any kind. A counter is a record whose `shape` is an algorithm.
--
-- Each algorithm has the same four functions:
--   advance  drops what has come back by now, and adds an amount
--   rewind   moves a counter that lies in the future to the present, after the clock stepped back
--   free_at  says when a given amount of what is used will have come back
--   refund   takes an amount off, and is told the `charge` when it undoes one particular charge
--
-- `advance` takes and returns the record's fields, so that batch.lua needs no table for a counter.
-- The others take the counter. A record that has ended comes with all of its fields empty.
--
-- A `charge` has the time `at` which it was made, and what the counter's `ends` and `used` were
-- just after it. If `used` is 0, it was made without Redis, and its times are only roughly right.

local run = ...

local counters = {
  window = load_module("window", true),
  bucket = load_module("bucket", true),
  quota = load_module("quota", true),
}

-- Leases are hits in a window as long as a lease, and a pace is a bucket of turns.
counters.shapes = {
  [KIND.WINDOW] = counters.window,
  [KIND.BUCKET] = counters.bucket,
  [KIND.QUOTA] = counters.quota,
  [KIND.PACE] = counters.bucket,
  [KIND.LEASES] = counters.window,
}

-- Brings the counter up to date, and adds an amount. A window's amount may be given a time `due`.
function counters.advance(counter, limit, amount, due)
  local shape, problem = counter.shape
  local first, second = shape.first or "first", shape.second or "second"
  counter.ends, counter.used, counter[first], counter[second], counter.slots, problem =
    shape.advance(
      limit, run.now, amount, counter.ends, counter.used, counter[first], counter[second],
      counter.slots, due
    )
  if amount > 0 then counter.is_changed = true end
  return problem
end

-- Brings the counter up to date. Returns true if the caller has named the wrong periods for it.
function counters.age(counter, limit)
  local problem = counters.advance(counter, limit, 0)
  -- Without one clock, a counter in the future shows only that the replicas' clocks differ. And a
  -- lease that is held keeps its end when the policy shortens leases.
  if problem == PROBLEM.IN_FUTURE and run.has_one_clock and limit.kind ~= KIND.LEASES then
    problem = counter.shape.rewind(counter, limit, run.now)
    counter.is_changed = counter.is_changed or not problem
  end
  return problem == PROBLEM.WRONG_CALENDAR
end

function counters.refund(counter, limit, amount, charge)
  if amount == 0 or counter.used == 0 then return end
  counter.shape.refund(counter, limit, run.now, amount, charge)
  counter.is_changed = true
end

-- Says when nothing will be used any more.
function counters.empty_at(counter, limit)
  return counter.used > 0 and counter.shape.free_at(counter, limit, counter.used) or run.now
end

-- Says how long until `amount` fits within `size`, or WAIT.NEVER.
function counters.wait_for(counter, limit, size, amount)
  if amount > size then return WAIT.NEVER end
  local excess = counter.used - (size - amount)
  if excess <= 0 then return 0 end
  return counter.shape.free_at(counter, limit, excess) - run.now
end

return counters
