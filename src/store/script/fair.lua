-- Fair pools. A client's share is the pool's rate, divided by weight among the clients that have
-- called within a period. Up to its share, a client only needs room in the pool. Above it, the
-- client must leave some of the pool free.
--
-- A window that a flood fills in one gulp has no room for anyone until it ends. So while a pool
-- is short, what lies above the shares is also handed out evenly over time.

local now, companion, mark, changed, KINDS, wait_for = ...
local window, bucket = KINDS[1], KINDS[2]
local max, ceil = math.max, math.ceil

-- Companion records. In the pool's key: the weights of its members, its flow (a bucket), and
-- whether it is short. In a client's key: whether it is a member, and its usage.
local MEMBERS, FLOW, SHORT = 2, 3, 4
local MEMBER, USAGE = 2, 3

local FREE_OF_WINDOW, FREE_OF_BUCKET = 0.05, 0.1
-- A refusal with less of the pool used is of a large amount, and shows no shortage.
local NEARLY_EMPTY = 0.8
-- Shares in a short pool, as parts of whole ones, so that a newcomer finds room.
local SHORT_SHARE, SHORT_LONE_SHARE = 0.9, 0.5
-- A pool with so brief a period is gone before the quiet clients have shown what they need, so it
-- counts as short whenever several use it.
local BRIEF = 1000

local fair = {}

local function usage_of(step)
  local kind = step.kind == bucket and window or step.kind
  return companion(step.client_key, step.counter, USAGE), kind
end

local function flow_of(step)
  return companion(step.key, step.counter, FLOW), ceil(step.count * (1 - FREE_OF_WINDOW)) * 1.0
end

function fair.age(step)
  local flow, rate = flow_of(step)
  bucket.age(flow, step.length, rate)
  window.age(companion(step.key, step.counter, MEMBERS))
  local usage, kind = usage_of(step)
  return kind.age(usage, step.p, step.q, step.r)
end

local function wait_for_share(step, weights, short)
  local amount = step.amount
  local crowded = weights > step.weight
  if not crowded and not short then return 0, false end
  local share = crowded and step.count * step.weight / weights or step.count
  if short then share = share * (crowded and SHORT_SHARE or SHORT_LONE_SHARE) end
  if usage_of(step).used + amount <= max(share, 1) then return 0, false end

  local free = ceil(step.size * (step.kind == bucket and FREE_OF_BUCKET or FREE_OF_WINDOW))
  local size = max(step.size - free, amount)
  return wait_for(step.kind, step.counter, size, amount, step.p, step.q), true
end

-- How long the client must wait on account of its share. `wait` is that for room in the pool.
function fair.weigh(step, wait)
  local pool = step.counter
  local weights = companion(step.key, pool, MEMBERS).used
  if companion(step.client_key, pool, MEMBER).used == 0 then weights = weights + step.weight end
  local short = companion(step.key, pool, SHORT).used > 0
    or weights > step.weight and step.length <= BRIEF

  local for_share, above = wait_for_share(step, weights, short)
  -- A bucket refills evenly by itself.
  if above and short and step.kind ~= bucket then
    local flow, rate = flow_of(step)
    for_share = max(for_share, wait_for(bucket, flow, ceil(step.size / 32), 1, step.length, rate))
  end
  if wait + for_share > 0 and short then
    step.shortage = "goes on"
  elseif wait + for_share > 0 and pool.used >= step.size * NEARLY_EMPTY then
    -- The retry will meet a pool that is short.
    step.shortage, for_share = "begins", wait_for_share(step, weights, true)
  end
  return for_share
end

-- Notes that the client wants some of the pool, whether it gets any or not.
function fair.witness(step)
  local member = companion(step.client_key, step.counter, MEMBER)
  if member.used == 0 then
    mark(step.client_key, member, step.length)
    window.charge(companion(step.key, step.counter, MEMBERS), step.weight, step.length)
    changed[step.key] = true
  end
  if not step.shortage then return end
  -- What was taken while there was plenty is not held against anyone.
  local flow, rate = flow_of(step)
  if step.shortage == "begins" then bucket.refund(flow, flow.used, nil, step.length, rate) end
  -- Renewed only now and then, so that a flood's refusals write nothing.
  local short = companion(step.key, step.counter, SHORT)
  if short.ends < now + step.length / 2 then mark(step.key, short, step.length) end
end

-- What the client may give back.
function fair.used_by_client(step)
  return usage_of(step).used
end

function fair.charge(step, amount)
  local usage, kind = usage_of(step)
  kind.charge(usage, math.min(amount, 2 ^ 53 - usage.used), step.p, step.q)
  changed[step.client_key] = true
  local flow, rate = flow_of(step)
  amount = math.min(amount, step.size - flow.used)
  if step.kind ~= bucket and amount > 0 then bucket.charge(flow, amount, step.length, rate) end
end

function fair.refund(step, amount)
  local usage, kind = usage_of(step)
  if usage.used > 0 then kind.refund(usage, amount) end
  changed[step.client_key] = true
  local flow, rate = flow_of(step)
  if flow.used > 0 then bucket.refund(flow, amount, nil, step.length, rate) end
end

return fair
