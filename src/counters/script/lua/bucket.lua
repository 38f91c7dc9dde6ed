-- The token bucket: it holds the limit's size, and gets `rate` tokens back in each `period`.
--
-- `used` is how many tokens are missing. The counter was last brought up to date `refill_time`
-- before it `ends`. At that time the next token was `partial_token` / `period` of the way back.
-- All of these are whole numbers, so no rounding ever gains or loses a token.
--
-- Example: 3 per second, with bursts to 5. The period is 1000 ms.
--   at 0 ms    5 hits  used 5, partial_token 0, and full at 1667 ms
--   at 500 ms  500 * 3 / 1000 is 1 token, with 500 left over: used 4, partial_token 500
--   at 500 ms  2 hits are refused. One more token takes (1000 - 500) / 3 ms, so they wait 167 ms.

local wants_all = ...

-- Returns the quotient and the remainder of (x * y + extra) / divisor.
local function divide(x, y, extra, divisor)
  local dividend = x * y + extra
  if dividend >= 2 ^ 52 then return load_module("long_division", x, y, extra, divisor) end
  local remainder = dividend % divisor
  return (dividend - remainder) / divisor, remainder
end

-- Says how long this many tokens take to come back, rounded up.
local function time_to_refill(limit, tokens, partial_token)
  local period, rate = limit.period, limit.rate
  if rate == 0 then return CONST.LONGEST_WAIT end
  local time = divide(tokens - 1, period, period - partial_token - 1, rate) + 1
  return time < CONST.LONGEST_WAIT and time or CONST.LONGEST_WAIT
end

-- Puts back the tokens that have come by now, and takes `amount`. Returns the counter's fields, and
-- then any PROBLEM. `slots` is for pace.lua.
local function advance(limit, now, amount, ends, used, partial_token, refill_time, slots)
  local updated = ends - refill_time
  if used > 0 and now > updated then
    local tokens
    tokens, partial_token = divide(now - updated, limit.rate, partial_token, limit.period)
    used, updated = used - tokens, now
  end
  if used <= 0 then
    if amount == 0 then return 0, 0, 0, 0, "" end
    used, partial_token, slots, updated = 0, 0, "", now
  end
  if amount > 0 then
    used = used + amount
    ends = updated + time_to_refill(limit, used, partial_token)
  end
  return ends, used, partial_token, ends - updated, slots, updated > now and PROBLEM.IN_FUTURE
end

-- A plain call needs no more. counters.lua says what the other functions are for.
if not wants_all then return advance end

local bucket = { advance = advance, first = "partial_token", second = "refill_time" }

function bucket.rewind(counter, _, now)
  counter.ends = now + counter.refill_time
end

function bucket.free_at(counter, limit, amount)
  -- The record goes when it ends, even if the rate has been lowered since that was set.
  local time = math.min(time_to_refill(limit, amount, counter.partial_token), counter.refill_time)
  return counter.ends - counter.refill_time + time
end

function bucket.refund(counter, limit, now, amount, charge)
  if charge then
    -- Refill since the charge may have paid some of it off already: whatever part went beyond
    -- the tokens that were missing before it. To return that too would admit too much.
    local missing_before = math.max(charge.used - amount - 1, 0)
    local tokens, partial_token = divide(math.max(now - charge.at, 0), limit.rate, 0, limit.period)
    if tokens - missing_before >= amount then return end
    if tokens >= missing_before then
      amount = amount - (tokens - missing_before)
      counter.partial_token = counter.partial_token - partial_token
      if counter.partial_token < 0 then
        amount, counter.partial_token = amount - 1, counter.partial_token + limit.period
      end
    end
  end

  if amount >= counter.used then
    counter.ends, counter.used, counter.partial_token, counter.refill_time = 0, 0, 0, 0
    counter.slots = ""
    return
  end
  local updated = counter.ends - counter.refill_time
  counter.used = counter.used - amount
  counter.ends = bucket.free_at(counter, limit, counter.used)
  counter.refill_time = counter.ends - updated
end

return bucket
