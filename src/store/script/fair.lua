-- Fair pools. A client's share is the pool's rate, divided by weight among the clients that have
-- called within a period. Up to its share, a client only needs room in the pool. Above it, the
-- client must leave some of the pool free.
--
-- A window that a flood fills in one gulp has no room for anyone until it ends. So while a pool
-- is short, what lies above the shares is also handed out evenly over time.

local now, companion, mark, changed, KINDS, wait_for = ...
local window, bucket = KINDS[1], KINDS[2]
local min, max, ceil = math.min, math.max, math.ceil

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

-- The records that go with a step's pool, as of now.
function fair.open(step, count, length)
  local key, client_key, counter = step.key, step.client_key, step.counter
  local pool = step.pool or {}
  pool.count, pool.length, pool.shortage = count, length, false
  pool.members, pool.short = companion(key, counter, MEMBERS), companion(key, counter, SHORT)
  pool.flow, pool.rate = companion(key, counter, FLOW), ceil(count * (1 - FREE_OF_WINDOW)) * 1.0
  pool.member = companion(client_key, counter, MEMBER)
  pool.usage = companion(client_key, counter, USAGE)
  pool.usage_kind = step.kind == bucket and window or step.kind
  window.age(pool.members)
  bucket.age(pool.flow, length, pool.rate)
  pool.wrong_calendar = pool.usage_kind.age(pool.usage, step.p, step.q, step.r)
  return pool
end

-- Also says whether the client would be above its share.
local function wait_for_share(step, weights, short)
  local amount, count = step.amount, step.pool.count
  local crowded = weights > step.weight
  if not crowded and not short then return 0, false end
  local share = crowded and count * step.weight / weights or count
  if short then share = share * (crowded and SHORT_SHARE or SHORT_LONE_SHARE) end
  local used = step.pool.usage.used + amount
  if used <= share or used == 1 then return 0, false end

  local free = ceil(step.size * (step.kind == bucket and FREE_OF_BUCKET or FREE_OF_WINDOW))
  local size = max(step.size - free, amount)
  return wait_for(step.kind, step.counter, size, amount, step.p, step.q), true
end

-- How long the client must wait on account of its share. `wait` is that for room in the pool.
function fair.weigh(step, wait)
  local pool = step.pool
  local weights = pool.members.used + (pool.member.used > 0 and 0 or step.weight)
  local short = pool.short.used > 0 or weights > step.weight and pool.length <= BRIEF

  local for_share, above = wait_for_share(step, weights, short)
  -- A bucket refills evenly by itself.
  if above and short and step.kind ~= bucket then
    local burst = ceil(step.size / 32)
    for_share = max(for_share, wait_for(bucket, pool.flow, burst, 1, pool.length, pool.rate))
  end
  if wait + for_share > 0 and short then
    pool.shortage = "goes on"
  elseif wait + for_share > 0 and step.counter.used >= step.size * NEARLY_EMPTY then
    -- The retry will meet a pool that is short.
    pool.shortage, for_share = "begins", wait_for_share(step, weights, true)
  end
  return for_share
end

local function refund_flow(pool, amount)
  if pool.flow.used > 0 then bucket.refund(pool.flow, amount, nil, pool.length, pool.rate) end
end

-- Notes that the client wants some of the pool, whether it gets any or not.
function fair.witness(step)
  local pool = step.pool
  if pool.member.used == 0 then
    mark(step.client_key, pool.member, pool.length)
    window.charge(pool.members, step.weight, pool.length)
    changed[step.key] = true
  end
  -- What was taken while there was plenty is not held against anyone.
  if pool.shortage == "begins" then refund_flow(pool, pool.flow.used) end
  -- Renewed only now and then, so that a flood's refusals write nothing.
  if pool.shortage and pool.short.ends < now + pool.length / 2 then
    mark(step.key, pool.short, pool.length)
  end
end

function fair.charge(step, amount)
  local pool = step.pool
  pool.usage_kind.charge(pool.usage, min(amount, 2 ^ 53 - pool.usage.used), step.p, step.q)
  changed[step.client_key] = true
  amount = min(amount, step.size - pool.flow.used)
  if step.kind ~= bucket and amount > 0 then
    bucket.charge(pool.flow, amount, pool.length, pool.rate)
  end
end

function fair.refund(step, amount)
  local pool = step.pool
  if pool.usage.used > 0 then pool.usage_kind.refund(pool.usage, amount) end
  changed[step.client_key] = true
  refund_flow(pool, amount)
end

return fair
