-- The start of the script in Redis. It loads the keys, has batch.lua decide the calls, and saves
-- the keys that have changed. Nothing is written until all calls are decided, because Redis does
-- not undo the writes of a script that fails.

local batch = ARGV[#ARGV]
local now, uses_callers_time, first_entry = struct.unpack(LAYOUT.HEADER, batch)

-- A key outlives its counters a little, and longer when the clock is not the one that expires it.
local linger, has_one_clock, micros = CONST.LINGER_ON_CALLERS_TIME, true, 0
if uses_callers_time == 0 then
  -- Some managed services forbid TIME, and then each caller's own clock serves.
  local time = redis.pcall("TIME")
  has_one_clock = not time.err
  if has_one_clock then
    local fraction = time[2] + 0
    micros = fraction % 1000
    now, linger = time[1] * 1000 + (fraction - micros) / 1000, CONST.LINGER
  end
end

-- Keys of several Cluster slots cannot be declared, so they come as arguments. Redis then checks
-- each as it is read, which is before anything is written.
local names, loaded = KEYS
if #ARGV == 1 then
  loaded = redis.call("MGET", unpack(names))
else
  -- Redis 7.4 and Valkey 8.0 look for a key of a moving slot in the slot of the command before. The
  -- one declared key is of another slot than the first, so after it has been read, each moving slot
  -- fails at its first read, and not halfway through the writes.
  redis.pcall("GET", KEYS[1])
  names, loaded = ARGV, {}
  for key = 1, #ARGV - 1 do
    loaded[key] = redis.pcall("GET", names[key])
    if type(loaded[key]) == "table" then error({ err = "TRYAGAIN a key is not on this node" }) end
  end
end

local reply, changed, expiries, partly_read =
  load_module("batch", batch, first_entry, loaded, now, micros, has_one_clock)

local call, last_expiry, lifetime = redis.call, nil, nil
for key = 1, #loaded do
  local value, expiry = changed[key], expiries[key]
  if value == "" then
    call("DEL", names[key])
  elseif expiry == CONST.FOREVER then
    -- A balance never expires, and so no `volatile-*` policy evicts it.
    call("SET", names[key], value)
  elseif expiry then
    if expiry ~= last_expiry then
      -- It goes as text, because Redis 7.2.0 to 7.2.4 give round numbers an exponent.
      last_expiry, lifetime = expiry, string.format("%d", expiry - now + linger)
    end
    if partly_read[key] and loaded[key] then
      -- A record that was not read may last longer, so the key's life must not be shortened.
      call("SET", names[key], value, "KEEPTTL")
      call("PEXPIRE", names[key], lifetime, "GT")
    else
      call("SET", names[key], value, "PX", lifetime)
    end
  elseif value then
    call("SET", names[key], value, "KEEPTTL")
  end
end
return reply
