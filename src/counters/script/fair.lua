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

local now, companion, mark, changed, KINDS, wait_for = ...
local window, bucket, quota = KINDS[1], KINDS[2], KINDS[3]
local min, max, floor, ceil = math.min, math.max, math.floor, math.ceil

-- The numbers of the companion records in the pool's key. Older replicas keep number 4 there.
local MEMBERS, FLOW = 2, 3
-- The numbers of those in a client's key.
local MEMBERSHIP, USAGE, LEAD = 2, 3, 4

-- The part of the pool that is divided into shares.
local SHARED = 0.9
-- The part that borrowing may fill. The rest is kept for newcomers and for clients that keep pace.
local LENDABLE = 0.935
-- How full the flow may be for a client to borrow, as a part of the pool.
local SLACK = 1 / 24
-- A client within its share borrows before the others do: from a fuller flow, and a fuller pool.
-- It still leaves what steady clients need until a window's next slot comes back.
local FAVOURED_SLACK, FAVOURED_FREE = 1 / 16, 1 / 25
-- Calls arrive in batches, so the slack is never less than what drains in this many milliseconds.
local MIN_SLACK_TIME = 5
-- A client keeps pace while its lead is at most this part of the period.
local JITTER = 1 / 64
local WINDOW_SLOTS = 32
-- A lead ends `a` / FRACTION of a millisecond before its record's `ends`.
local FRACTION = 2 ^ 32
local MAX_AMOUNT, MAX_LEAD, NEVER = 2 ^ 53, 2 ^ 40, math.huge

local fair = {}

-- A quota's room is lost when its period ends, so its flow drains fast enough to lend all of it by
-- then. `rate` is the least that it drains in `length`.
local function drain_rate_of_quota(step, flow, rate, length)
  local since = flow.used > 0 and flow.ends - flow.b or now
  local unlent = step.size * LENDABLE - step.counter.used + flow.used
  return min(max(rate, unlent * length / max(step.counter.ends - since, 1)), MAX_AMOUNT)
end

-- Sets the pool's flow, and `period`: the time in which the flow would drain all of the pool.
local function open_flow(pool, step, count, length)
  if step.kind == bucket then
    -- A bucket is its own flow.
    pool.flow, pool.rate = step.counter, count
    pool.period = min(step.size * length / max(count, 1), MAX_LEAD)
    return
  end
  local flow, rate = companion(step.key, step.counter, FLOW), count * LENDABLE
  pool.period = length
  if step.kind == quota then
    -- Nothing is owed from the period before.
    if step.counter.used == 0 and flow.used > 0 then bucket.refund(flow, flow.used) end
    pool.period = now < step.q and step.q - step.p or step.r - step.q
    rate = drain_rate_of_quota(step, flow, rate, length)
  end
  pool.flow, pool.rate = flow, ceil(rate) * 1.0
  bucket.age(flow, length, pool.rate)
end

-- Sets the client's share of the pool's size, and what the other members' shares add up to.
local function open_share(pool, step)
  local membership, weight = pool.membership, step.weight
  -- A membership holds its weight in `a`, unless an older replica wrote it.
  pool.listed_weight = membership.used == 0 and 0 or membership.a > 0 and membership.a or weight
  local others = max(pool.members.used - pool.listed_weight, 0)
  -- A lone client has the share that it will have once a second one comes.
  local per_weight = step.size * SHARED / (weight + (others > 0 and others or weight))
  pool.share, pool.shares_of_others = per_weight * weight, per_weight * others
end

-- Sets the client's lead and the pool's horizon, both in milliseconds.
local function open_lead(pool, step)
  local lendable, record = max(step.size * LENDABLE, 1), pool.lead_record
  local time_of_hit = pool.period / lendable
  pool.horizon = max(lendable - step.counter.used + pool.flow.used, 0) * time_of_hit
  if pool.membership.used == 0 then
    -- A newcomer starts level with the average member, so it gets its share of what is left.
    pool.lead = min(pool.flow.used * time_of_hit, pool.period)
  elseif record.used == 0 or pool.usage.used == 0 and step.kind ~= bucket then
    pool.lead = 0
  else
    pool.lead = max(record.ends - now - record.a / FRACTION, 0)
  end
end

-- Returns the state of a step's pool and of its client, as of now. The pool's limit is `count` in
-- `length`.
function fair.open(step, count, length)
  local client_key, counter = step.client_key, step.counter
  local pool = step.pool or {}
  pool.length, pool.borrows = length, false
  pool.members = companion(step.key, counter, MEMBERS)
  pool.membership = companion(client_key, counter, MEMBERSHIP)
  pool.lead_record = companion(client_key, counter, LEAD)
  pool.usage = companion(client_key, counter, USAGE)
  pool.usage_kind = step.kind == bucket and window or step.kind
  pool.wrong_calendar = pool.usage_kind.age(pool.usage, step.p, step.q, step.r)
  window.age(pool.members)
  open_flow(pool, step, count, length)
  open_share(pool, step)
  open_lead(pool, step)
  return pool
end

-- How long a share takes to earn this amount.
local function time_to_earn(pool, amount, share)
  return share > 0 and amount * pool.period / share or pool.period
end

-- How long until the flow holds less than `slack` of the pool, and the call would leave `free`.
local function wait_to_borrow(step, slack, free)
  local pool, amount = step.pool, step.amount
  local level = ceil(max(step.size * slack, pool.rate * MIN_SLACK_TIME / pool.length))
  local for_flow = wait_for(bucket, pool.flow, max(level, 1), 1, pool.length, pool.rate)
  local size = max(step.size - ceil(free), amount)
  return max(for_flow, wait_for(step.kind, step.counter, size, amount, step.p, step.q))
end

-- A call cannot be split, so a large one borrows ahead of time. It must then leave the other
-- members as much as it takes, or all of their shares.
local function wait_above_share(step)
  local pool = step.pool
  local for_others = min(step.amount, floor(pool.shares_of_others))
  local wait = wait_to_borrow(step, SLACK, max(step.size * (1 - LENDABLE), for_others))
  if step.amount + for_others > step.size then return max(wait, pool.members.ends - now) end
  return wait
end

-- The share that a client keeps even if the other members lapse while it waits.
local function lasting_share(step)
  return min(step.pool.share, step.size * SHARED / 2)
end

-- Whether the call may use the room that is kept free: it is small, and its client has not used
-- more than its share in the last `length`, allowing for hits that come back late.
local function is_modest(step)
  local pool = step.pool
  -- A share is of the pool's size, which for a bucket differs from what it refills in `length`.
  local scale = step.kind == bucket and pool.length / pool.period or 1
  local largest = min(lasting_share(step) * scale, max(step.size * (1 - LENDABLE) / 2, 1))
  return step.amount <= largest
    and pool.usage.used <= pool.share * scale * (1 + 2 / WINDOW_SLOTS) + 1
end

-- How long until the call passes by the client's share, or NEVER if it can only hope to borrow.
local function wait_for_share(step)
  local pool, amount = step.pool, step.amount
  local has_room = step.kind == bucket or step.counter.used + amount <= step.size * LENDABLE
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
  if step.kind == bucket and spare >= 0 then return min(wait, ceil(pool.lead - spare)) end
  return wait
end

-- How long the client must wait on account of the other clients.
function fair.weigh(step)
  local pool, amount = step.pool, step.amount
  local wait = wait_for_share(step)
  if wait == 0 then return 0 end
  pool.borrows = true
  local is_favoured = step.kind ~= bucket and amount <= ceil(step.size * SLACK)
    and pool.usage.used + amount <= max(lasting_share(step), 1)
  if is_favoured then
    return min(wait, wait_to_borrow(step, FAVOURED_SLACK, step.size * FAVOURED_FREE))
  end
  return min(wait, wait_above_share(step))
end

-- Stores the lead as a record that ends when the client is back on its pace.
local function set_lead(step, lead)
  local record = step.pool.lead_record
  local whole = ceil(lead)
  record.used, record.ends = lead > 0 and 1 or 0, now + whole
  record.a = floor((whole - lead) * FRACTION)
end

-- Takes the client's weight off the list of members.
local function leave(step)
  local pool = step.pool
  if pool.listed_weight > 0 and pool.members.used > 0 then
    window.refund(pool.members, pool.listed_weight, pool.membership)
  end
  pool.membership.used = 0
end

-- A membership lasts to the end of its slot in the window of members. Both then lapse together, and
-- a client renews it only once in each slot.
local function join(step)
  local pool = step.pool
  local width = ceil(pool.length / WINDOW_SLOTS)
  local ends = (floor((now + pool.length) / width) + 1) * width - 1
  if pool.membership.ends >= ends and pool.listed_weight == step.weight then return end
  leave(step)
  mark(step.client_key, pool.membership, ends - now)
  pool.membership.a = step.weight
  window.charge(pool.members, step.weight, pool.length, nil, ends)
end

-- Only a call that is charged leaves a trace. On a Cluster a pool does not see the calls that a
-- client's own limits refuse, so nothing else could count the same on every store.
function fair.charge(step, amount)
  local pool = step.pool
  join(step)
  local earned = pool.borrows and 0 or time_to_earn(pool, amount, pool.share)
  -- A report of what was spent may take the lead past the horizon, but not for ever.
  set_lead(step, min(pool.lead + earned, 2 * max(pool.period, pool.length)))
  pool.usage_kind.charge(pool.usage, min(amount, MAX_AMOUNT - pool.usage.used), step.p, step.q)
  changed[step.client_key] = true
  amount = min(amount, step.size - pool.flow.used)
  if step.kind ~= bucket and amount > 0 then
    bucket.charge(pool.flow, amount, pool.length, pool.rate)
  end
end

function fair.refund(step, amount)
  local pool = step.pool
  if pool.usage.used > 0 then pool.usage_kind.refund(pool.usage, amount) end
  -- A client that has given everything back was never served.
  if pool.usage.used == 0 then leave(step) end
  set_lead(step, max(pool.lead - time_to_earn(pool, amount, pool.share), 0))
  changed[step.client_key] = true
  if step.kind ~= bucket and pool.flow.used > 0 then
    bucket.refund(pool.flow, amount, nil, pool.length, pool.rate)
  end
end

return fair
