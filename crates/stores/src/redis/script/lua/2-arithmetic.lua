-- The arithmetic that the shapes share.

-- (a * b + c) / unit as a whole and a remainder, by halving where the product is too large.
local function muldiv(a, b, c, unit)
  local product = a * b + c
  if product < TOKENS_MAX then
    local part = product % unit
    return (product - part) / unit, part
  end
  local whole, part = muldiv(floor(a / 2), b, 0, unit)
  whole = 2 * whole
  for _, term in ipairs({ part, a % 2 * b, c }) do
    local rest = term % unit
    whole, part = whole + (term - rest) / unit, part - (unit - rest)
    if part < 0 then part = part + unit else whole = whole + 1 end
  end
  return whole, part
end

---- A dated log: `total` tokens in `entries` of two doubles, when they leave and how many ----------

-- Entries count from 0. Outside the log this gives nothing.
local function entry(log, index)
  if index >= 0 and index * 16 < #log.entries then
    return struct.unpack('<dd', log.entries, index * 16 + 1)
  end
end

-- The index of the first entry that leaves at or after `leaves`.
local function position(log, leaves)
  local index = #log.entries / 16
  while index > 0 and entry(log, index - 1) >= leaves do index = index - 1 end
  return index
end

-- Puts an entry, unless it has no tokens, in place of `count` entries, and gives their tokens.
local function splice(log, index, count, leaves, tokens)
  local gone, new = 0, tokens > 0 and struct.pack('<dd', leaves, tokens) or ''
  for at = index, index + count - 1 do gone = gone + select(2, entry(log, at)) end
  log.entries = log.entries:sub(1, index * 16) .. new .. log.entries:sub((index + count) * 16 + 1)
  log.total = log.total - gone + tokens
  return gone
end

-- Logs tokens, in the entry of the same `width` of time if there is one.
local function insert(log, leaves, tokens, width)
  if tokens == 0 or leaves <= now then return end
  local from, index = leaves - leaves % width, position(log, leaves)
  for at = index, index - 1, -1 do
    local other, held = entry(log, at)
    if other and from <= other and other < from + width then
      return splice(log, at, 1, max(leaves, other), held + tokens)
    end
  end
  splice(log, index, 0, leaves, tokens)
end

---- A debt: `whole + part / period` tokens as of `at`, draining at `rate` tokens a `period` --------
-- It is also a log of the tokens on loan, and does not drain below their total.

local function owe(debt, whole, part, least)
  whole, part = debt.whole + whole, debt.part + part
  if part < 0 then whole, part = whole - 1, part + debt.period end
  if part >= debt.period then whole, part = whole + 1, part - debt.period end
  if whole < least then whole, part = least, 0 elseif whole >= TOKENS_MAX then whole, part = TOKENS_MAX, 0 end
  debt.whole, debt.part = whole, part
end

local function drain(debt, time)
  local on_loan, index = debt.total, 0
  repeat
    local ends, tokens = time, 0
    if on_loan > 0 then ends, tokens = entry(debt, index) end
    if ends > time then ends = time end
    local whole, part = muldiv(ends - debt.at, debt.rate, 0, debt.period)
    owe(debt, -whole, -part, on_loan)
    debt.at, on_loan, index = ends, on_loan - tokens, index + 1
  until ends == time
end

local function time_for(debt, whole, part)
  local micros, rest = muldiv(whole, debt.period, part, debt.rate)
  return min(rest > 0 and micros + 1 or micros, MICROS_MAX)
end

---- The shapes, each built only if the batch uses it ----------------------------------------------
-- `follow` moves a state to a step's quota and says whether that changed it. `wait` is the time until
-- the state is down to the step's `room`. `apply` carries out an op; `save` gives a value and its life.

local SHAPES = {}
