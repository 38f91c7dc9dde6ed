-- The quota: it starts afresh with each period of the calendar.
--
-- Only the caller knows the calendar, and only the store's clock says what time it is. So the
-- caller names two periods in a row, from `starts` to `boundary` and on to `finish`, and the script
-- takes the one that holds the present. If neither does, the caller tries again by that clock.
-- A balance is a quota with one period, which ends at CONST.FOREVER.
--
-- Example: 1000 per day. The caller names 00:00 on 9 March, on 10 March and on 11 March.
--   on 9 March at 23:59   600 hits   used 600, and it ends on 10 March at 00:00
--   on 9 March at 23:59   500 hits are refused, and told to wait until then
--   on 10 March at 00:00  500 hits   used 500, and it ends on 11 March at 00:00

local wants_all = ...

-- Adds `amount`, and begins a period if nothing is used. Returns the counter's fields, and then any
-- PROBLEM.
local function advance(limit, now, amount, ends, used)
  local problem
  if used > 0 then
    problem = ends - now > limit.finish - limit.starts and PROBLEM.IN_FUTURE
  elseif now < limit.starts or now >= limit.finish then
    problem = PROBLEM.WRONG_CALENDAR
  else
    ends = now < limit.boundary and limit.boundary or limit.finish
  end
  return ends, used + amount, 0, 0, "", problem
end

-- A plain call needs no more. counters.lua says what the other functions are for.
if not wants_all then return advance end

local quota = { advance = advance }

-- Moves what is used into the period that holds the present.
function quota.rewind(counter, limit, now)
  local ends, _, _, _, _, problem = advance(limit, now, 0, counter.ends, 0)
  counter.ends = ends
  return problem
end

function quota.free_at(counter)
  return counter.ends
end

function quota.refund(counter, _, _, amount, charge)
  if not charge or charge.ends == counter.ends then
    counter.used = math.max(counter.used - amount, 0)
  end
end

return quota
