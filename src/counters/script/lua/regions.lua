-- What a step does where its counter is shared with other regions. It keeps the key's record of
-- origins.lua, and holds this region to its share while some peer is cut off.
--
-- The share is the part of the key's charges that came from this region, and at least an even one.
-- So the shares of all regions add up to less than two, whichever links have failed. A call must
-- then also fit the counter's `projection`, which starts as a copy of it. With a share of a third,
-- each of this region's hits counts there three times, as if the others had let two through too.
--
-- Example: a client has 60 left of a quota, and has called three regions equally.
--   One region is cut off. It allows 20 more, and so does each of the other two.

local run, records, counters, origins = ...

-- This record names the partition that a projection is of, and has the part of a hit left over.
local CUT, FRACTION = { first = "cut_at", second = "fraction" }, 2 ^ 16
-- A key that began this close before a partition may have begun in other regions too.
local NEW_KEY_TIME = 2000
-- A call that is refused only for the share is told to wait this long, since the peer may be back.
local RETRY_WAIT = 1000

local regions = {}

local function record_of(step)
  return records.open(step.key, CONST.ORIGINS_ID, origins)
end

-- Notes a call from another region in its first key, unless that gives a PROBLEM.
function regions.admit(call)
  local longest = call[1].limit
  for place = 2, call.step_count do
    if call[place].limit.period > longest.period then longest = call[place].limit end
  end
  return counters.advance(record_of(call[1]), longest, 1)
end

local function share_of(step)
  local record = record_of(step)
  local is_known = record.used > 0
    and record.created_in_second * 1000 + NEW_KEY_TIME < origins.cut_at
  local follows_traffic = is_known and step.limit.sharing ~= SHARING.EVEN
  return math.max(1 / origins.count, follows_traffic and origins.own_part(record) or 0)
end

-- Gives the step its `projection`, if it needs one.
function regions.open(step)
  if not origins.cut_at or step.limit.sharing == SHARING.UNCHECKED then return end
  local counter = step.counter
  local projection = records.open_companion(step.key, counter, COMPANION.PROJECTION, counter.shape)
  step.projection, step.scale = projection, 1 / share_of(step)
  step.cut = records.open_companion(step.key, counter, COMPANION.CUT, CUT)
  if step.cut.cut_at == origins.cut_at then
    counters.age(projection, step.limit)
    return
  end
  records.disregard(step.cut)
  local id = projection.id
  for field, value in pairs(counter) do projection[field] = value end
  projection.id, projection.is_changed = id, false
end

-- Says how long a step that fits its counter must wait for the share.
function regions.weigh(step)
  local limit = step.limit
  -- An even share is strict. Any other lets its last call go over, so that a large call can pass.
  local amount = limit.amount * (limit.sharing == SHARING.EVEN and origins.count or 1)
  local wait = counters.wait_for(step.projection, limit, limit.size, amount)
  if wait == 0 then return 0 end
  step.cause = CAUSE.CUT_OFF
  return wait == WAIT.NEVER and RETRY_WAIT or math.min(wait, RETRY_WAIT)
end

local function project(step, change)
  local projection, cut = step.projection, step.cut
  local scaled = math.abs(change) * step.scale + cut.fraction / FRACTION
  local whole = math.floor(math.min(scaled, CONST.MAX_AMOUNT))
  if change > 0 then
    counters.advance(projection, step.limit, math.min(whole, CONST.MAX_AMOUNT - projection.used))
    cut.fraction = math.floor(scaled % 1 * FRACTION)
  else
    counters.refund(projection, step.limit, whole)
  end
  records.mark(cut, projection.ends - run.now)
  cut.cut_at = origins.cut_at
end

-- Notes a step that has been carried out, and has changed its counter by so much.
function regions.note(step, change)
  -- The projection has allowed for the other regions' calls already, but not for a reset there.
  local is_news = not origins.of_call or step.limit.op == OP.CLEAR
  if step.projection and change ~= 0 and is_news then project(step, change) end
  local has_charged = step.taken > 0 or change > 0 or change < 0 and step.limit.op == OP.RECORD
  if has_charged and not origins.of_call then
    counters.advance(record_of(step), step.limit, step.limit.amount)
  end
end

return regions
