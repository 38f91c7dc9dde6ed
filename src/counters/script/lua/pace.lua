-- A pace spaces calls evenly. It is a bucket whose missing tokens are the calls in the queue, so a
-- call's turn comes when all tokens before its own are back.
--
-- A caller that leaves from the middle of the queue makes a gap, which the counter's `slots` keep
-- for a later call. To shorten the queue instead would hand the last caller's turn to a second one.
--
-- Example: 2 per second, with up to 3 waiting.
--   at 0 ms    four calls get the turns 0, 500, 1000 and 1500 ms, and a fifth is refused
--   at 100 ms  the second caller leaves, so there is a gap at 500 ms
--   at 200 ms  a new call gets that turn, and is held for 300 ms

local run, counters, refund = ...
local read = struct.unpack

-- A turn that is given back beyond this many gaps goes unused.
local MAX_GAPS = 256

local pace = {}

-- Returns the time of the first gap with room for the amount, and its position among the slots.
local function earliest_gap(counter, amount)
  local turn, position
  for at = 1, #counter.slots, CONST.SLOT_BYTES do
    local time, room = read(LAYOUT.SLOT, counter.slots, at)
    if time >= run.now and room >= amount and (not turn or time < turn) then
      turn, position = time, at
    end
  end
  return turn, position
end

-- Drops the gaps that have passed, and the one at this position if it is given.
local function drop_gaps(counter, position)
  local slots, kept = counter.slots, {}
  for at = 1, #slots, CONST.SLOT_BYTES do
    if at ~= position and read(LAYOUT.SLOT, slots, at) >= run.now then
      kept[#kept + 1] = string.sub(slots, at, at + CONST.SLOT_BYTES - 1)
    end
  end
  counter.slots, counter.is_changed = table.concat(kept), true
end

-- Finds the step's turn. `wait` is how long until the queue has room. Returns how long until it has
-- room and a turn that the caller can wait for.
function pace.weigh(step, wait)
  local turn, position = earliest_gap(step.counter, step.limit.amount)
  if turn then
    wait, step.gap = 0, position
  else
    turn = counters.empty_at(step.counter, step.limit)
  end
  step.delay = turn - run.now
  if wait == 0 and step.delay > step.max_delay then step.cause = CAUSE.DEADLINE end
  return math.max(wait, step.delay - step.max_delay)
end

function pace.take_gap(step)
  drop_gaps(step.counter, step.gap)
end

function pace.give_back(step)
  local counter, limit, turn = step.counter, step.limit, step.charge.turn
  local is_last_in_queue = turn + limit.amount * limit.period / limit.rate > counter.ends - 1
  if is_last_in_queue then
    refund(step, limit.amount)
  elseif turn >= run.now then
    drop_gaps(counter)
    if #counter.slots < MAX_GAPS * CONST.SLOT_BYTES then
      counter.slots = counter.slots .. struct.pack(LAYOUT.SLOT, turn, limit.amount)
    end
  end
end

return pace
