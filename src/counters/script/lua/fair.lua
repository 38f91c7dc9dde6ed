-- Fair pools. Nine tenths of a pool are divided by weight among its members, which are the clients
-- that it has served within a period. A call passes in one of two ways.
--
-- By its share. A share is a steady pace, and a client's `lead` is how far it has run ahead of that
-- pace. It may run ahead by the `horizon`: as far as all members could with the room that is left.
-- So whatever one member takes this way, the pool still has the same for each of the others.
--
-- By borrowing. All that is taken goes into the pool's `flow`, a bucket that drains at the rate at
-- which the pool can be spent evenly. While the flow is nearly empty, the members are leaving part
-- of their shares unused, and anyone may take that. So it is lent as time passes, not at once.
--
-- Example: a pool of 1000 per minute has three members of equal weight, so each has a share of 300.
--   Two of them ask for 100 each, spread over the minute. All of that passes, by their shares.
--   The third floods. It gets about its 300 at once, and after that only what drains from the flow.
--   So it borrows most of what the others leave, and ends the minute with about 740.

local run, records, counters = ...
local window, bucket, quota = counters.window, counters.bucket, counters.quota
local min, max, floor, ceil = math.min, math.max, math.floor, math.ceil

-- A client's membership holds its weight, unless an older replica wrote it.
local MEMBERSHIP = { first = "weight" }
-- A lead ends `fraction` / FRACTION of a millisecond before its record does.
local LEAD, FRACTION = { first = "fraction" }, 2 ^ 32

-- This part of the pool is divided into shares.
local SHARED = 0.9
-- Borrowing may fill this part. The rest is kept for newcomers and for clients that keep pace.
local LENDABLE = 0.935
-- A client may borrow while the flow holds less than this part of the pool.
local SLACK = 1 / 24
-- A client within its share borrows before the others do: from a fuller flow, and a fuller pool.
-- It still leaves what steady clients need until a window's next slot comes back.
local FAVOURED_SLACK, FAVOURED_FREE = 1 / 16, 1 / 25
-- Calls arrive in batches, so the slack is never less than what drains in this many milliseconds.
local MIN_SLACK_TIME = 5
-- A client keeps pace while its lead is at most this part of the period.
local JITTER = 1 / 64
local MAX_LEAD, NEVER = 2 ^ 40, math.huge

local fair = {}

-- A quota's room is lost when its period ends, so its flow drains fast enough to lend all of it by
-- then. `rate` is the least that it drains in the limit's period.
local function drain_rate_of_quota(step, flow, rate)
  local since = flow.used > 0 and flow.ends - flow.refill_time or run.now
  local unlent = step.limit.size * LENDABLE - step.counter.used + flow.used
  local needed = unlent * step.limit.period / max(step.counter.ends - since, 1)
  return min(max(rate, needed), CONST.MAX_AMOUNT)
end

-- Sets the pool's `flow` with its `flow_limit`, and the pool's `period`: the time in which the flow
-- would drain all of the pool.
local function open_flow(pool, step)
  local limit, counter = step.limit, step.counter
  if counter.shape == bucket then
    -- A bucket is its own flow.
    pool.flow, pool.flow_limit = counter, limit
    pool.period = min(limit.size * limit.period / max(limit.rate, 1), MAX_LEAD)
    return
  end
  local flow = records.open_companion(step.key, counter, COMPANION.FLOW, bucket)
  local rate = limit.rate * LENDABLE
  pool.period = limit.period
  if counter.shape == quota then
    -- Nothing is owed from the period before.
    if counter.used == 0 and flow.used > 0 then records.disregard(flow) end
    local is_first = run.now < limit.boundary
    pool.period = is_first and limit.boundary - limit.starts or limit.finish - limit.boundary
    rate = drain_rate_of_quota(step, flow, rate)
  end
  -- The rate must stay a double, since Lua 5.4's whole numbers would overflow.
  pool.flow, pool.flow_limit = flow, { period = limit.period, rate = ceil(rate) * 1.0 }
  counters.age(flow, pool.flow_limit)
end

-- Sets the client's share of the pool's size, and what the other members' shares add up to.
local function open_share(pool, step)
  local membership, weight = pool.membership, step.weight
  pool.listed_weight = membership.weight > 0 and membership.weight or weight
  if membership.used == 0 then pool.listed_weight = 0 end
  local others = max(pool.members.used - pool.listed_weight, 0)
  -- A lone client has the share that it will have once a second one comes.
  local per_weight = step.limit.size * SHARED / (weight + (others > 0 and others or weight))
  pool.share, pool.shares_of_others = per_weight * weight, per_weight * others
end

-- Sets the client's lead and the pool's horizon, both in milliseconds.
local function open_lead(pool, step)
  local lendable, record = max(step.limit.size * LENDABLE, 1), pool.lead_record
  local time_of_hit = pool.period / lendable
  pool.horizon = max(lendable - step.counter.used + pool.flow.used, 0) * time_of_hit
  if pool.membership.used == 0 then
    -- A newcomer starts level with the average member, so it gets its share of what is left.
    pool.lead = min(pool.flow.used * time_of_hit, pool.period)
  elseif record.used == 0 or pool.usage.used == 0 and step.counter.shape ~= bucket then
    pool.lead = 0
  else
    pool.lead = max(record.ends - run.now - record.fraction / FRACTION, 0)
  end
end

-- Gives the step its `pool`, which has the state of the pool and of the client as of now. Returns
-- true if the caller has named the wrong periods for a quota.
function fair.open(step)
  local client_key, counter, limit = step.client_key, step.counter, step.limit
  local usage_shape = counter.shape == bucket and window or counter.shape
  local pool = {
    members = records.open_companion(step.key, counter, COMPANION.MEMBERS, window),
    membership = records.open_companion(client_key, counter, COMPANION.MEMBERSHIP, MEMBERSHIP),
    usage = records.open_companion(client_key, counter, COMPANION.USAGE, usage_shape),
    lead_record = records.open_companion(client_key, counter, COMPANION.LEAD, LEAD),
    -- The functions above fill these in.
    flow = false, flow_limit = false, period = 0, listed_weight = 0, share = 0,
    shares_of_others = 0, horizon = 0, lead = 0,
  }
  step.pool = pool
  local periods_are_wrong = counters.age(pool.usage, limit)
  counters.advance(pool.members, limit, 0)
  open_flow(pool, step)
  open_share(pool, step)
  open_lead(pool, step)
  return periods_are_wrong
end

-- Says how long a share takes to earn this amount.
local function time_to_earn(pool, amount, share)
  return share > 0 and amount * pool.period / share or pool.period
end

-- Says how long until the flow holds less than `slack` of the pool, and the call leaves `free`.
local function wait_to_borrow(step, slack, free)
  local pool, amount = step.pool, step.limit.amount
  local least_slack = pool.flow_limit.rate * MIN_SLACK_TIME / step.limit.period
  local level = ceil(max(step.limit.size * slack, least_slack))
  local for_flow = counters.wait_for(pool.flow, pool.flow_limit, max(level, 1), 1)
  local size = max(step.limit.size - ceil(free), amount)
  return max(for_flow, counters.wait_for(step.counter, step.limit, size, amount))
end

-- A call cannot be split, so a large one borrows ahead of time. It must then leave the other
-- members as much as it takes, or all of their shares.
local function wait_above_share(step)
  local pool, amount, size = step.pool, step.limit.amount, step.limit.size
  local for_others = min(amount, floor(pool.shares_of_others))
  local wait = wait_to_borrow(step, SLACK, max(size * (1 - LENDABLE), for_others))
  if amount + for_others > size then return max(wait, pool.members.ends - run.now) end
  return wait
end

-- Returns the share that a client keeps even if the other members lapse while it waits.
local function lasting_share(step)
  return min(step.pool.share, step.limit.size * SHARED / 2)
end

-- Says whether the call may use the room that is kept free: it is small, and its client has not
-- used more than its share in the limit's period, allowing for hits that come back late.
local function is_modest(step)
  local pool = step.pool
  -- A share is of the pool's size, which for a bucket differs from what it refills in a period.
  local scale = step.counter.shape == bucket and step.limit.period / pool.period or 1
  local largest = min(lasting_share(step) * scale, max(step.limit.size * (1 - LENDABLE) / 2, 1))
  return step.limit.amount <= largest
    and pool.usage.used <= pool.share * scale * (1 + 2 / CONST.WINDOW_SLOTS) + 1
end

-- Says how long until the call passes by the client's share, or NEVER if it can only borrow.
local function wait_for_share(step)
  local pool, amount = step.pool, step.limit.amount
  local has_room = step.counter.shape == bucket
    or step.counter.used + amount <= step.limit.size * LENDABLE
  if has_room and pool.lead + time_to_earn(pool, amount, pool.share) <= pool.horizon then
    return 0
  end
  local wait = NEVER
  -- A full pool has no horizon, and still serves newcomers and clients that keep pace.
  if is_modest(step) then
    if pool.membership.used == 0 then return 0 end
    wait = max(ceil(pool.lead - pool.period * JITTER), 0)
  end
  -- Only a bucket's horizon stays the same while the client waits.
  local spare = pool.horizon - time_to_earn(pool, amount, lasting_share(step))
  if step.counter.shape == bucket and spare >= 0 then return min(wait, ceil(pool.lead - spare)) end
  return wait
end

-- Says how long the client must wait on account of the other clients.
function fair.weigh(step)
  local pool, amount = step.pool, step.limit.amount
  local wait = wait_for_share(step)
  if wait == 0 then return 0 end
  pool.borrows = true
  local is_favoured = step.counter.shape ~= bucket and amount <= ceil(step.limit.size * SLACK)
    and pool.usage.used + amount <= max(lasting_share(step), 1)
  if is_favoured then
    return min(wait, wait_to_borrow(step, FAVOURED_SLACK, step.limit.size * FAVOURED_FREE))
  end
  return min(wait, wait_above_share(step))
end

-- Stores the lead as a record that ends when the client is back on its pace.
local function set_lead(step, lead)
  local record = step.pool.lead_record
  local whole = ceil(lead)
  record.used, record.ends, record.is_changed = lead > 0 and 1 or 0, run.now + whole, true
  record.fraction = floor((whole - lead) * FRACTION)
end

-- Takes the client's weight off the list of members.
local function leave(step)
  local pool = step.pool
  counters.refund(pool.members, step.limit, pool.listed_weight, pool.membership)
  records.remove(pool.membership)
end

-- A membership lasts to the end of its slot in the window of members. Both then lapse together, and
-- a client renews it only once in each slot.
local function join(step)
  local pool, width = step.pool, step.limit.slot_width
  local ends = (floor((run.now + step.limit.period) / width) + 1) * width - 1
  if pool.membership.ends >= ends and pool.listed_weight == step.weight then return end
  leave(step)
  records.mark(pool.membership, ends - run.now)
  pool.membership.weight = step.weight
  counters.advance(pool.members, step.limit, step.weight, ends)
end

-- Only a call that is charged leaves a trace. On a Cluster a pool does not see the calls that a
-- client's own limits refuse, so nothing else could count the same on every store.
function fair.charge(step, amount)
  local pool, limit = step.pool, step.limit
  join(step)
  local earned = pool.borrows and 0 or time_to_earn(pool, amount, pool.share)
  -- A report of what was spent may take the lead past the horizon, but not for ever.
  set_lead(step, min(pool.lead + earned, 2 * max(pool.period, limit.period)))
  counters.advance(pool.usage, limit, min(amount, CONST.MAX_AMOUNT - pool.usage.used))
  amount = min(amount, limit.size - pool.flow.used)
  if pool.flow ~= step.counter and amount > 0 then
    counters.advance(pool.flow, pool.flow_limit, amount)
  end
end

function fair.refund(step, amount)
  local pool = step.pool
  counters.refund(pool.usage, step.limit, amount)
  -- A client that has given everything back was never served.
  if pool.usage.used == 0 then leave(step) end
  set_lead(step, max(pool.lead - time_to_earn(pool, amount, pool.share), 0))
  if pool.flow ~= step.counter then counters.refund(pool.flow, pool.flow_limit, amount) end
end

return fair
