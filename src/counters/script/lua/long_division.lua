-- Returns the quotient and the remainder of (x * y + extra) / divisor, where the product is too
-- large for a double to hold exactly. It takes one bit of `x` at a time, and divides as it goes.

local x, y, extra, divisor = ...
local quotient, remainder = 0.0, 0.0

local function add(amount)
  local part = math.fmod(amount, divisor)
  local whole = (amount - part) / divisor
  if part >= divisor - remainder then
    quotient, remainder = quotient + whole + 1, part - (divisor - remainder)
  else
    quotient, remainder = quotient + whole, remainder + part
  end
end

for bit = 53, 0, -1 do
  quotient = quotient * 2
  add(remainder)
  if x >= 2 ^ bit then
    x = x - 2 ^ bit
    add(y)
  end
end
add(extra)
return quotient, remainder
