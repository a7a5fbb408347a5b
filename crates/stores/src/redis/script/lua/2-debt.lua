-- A debt: `whole + part / period` tokens as of `at`, draining at `rate` tokens a `period`.
-- It is also a log of the tokens on loan, and does not drain below their total.
-- Where a step has `prices`, one for each degree of `warmth`, the debt is of microseconds and may be below zero.
local function build_debt(entry, position, splice, insert)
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

  local function price(debt, step)
    return step.prices[min(floor(debt.warmth * (#step.prices - 1) / step.warm_up) + 1, #step.prices)]
  end

  local function follow(debt, step)
    if step.prices then
      debt.warmth = max(debt.warmth - (now - debt.at), 0)
      owe(debt, debt.at - now, 0, debt.warmth >= step.warm_up and -step.saves or -min(step.saves, COLD_SAVES))
      debt.at = now
      return true
    end
    local ends_loans = debt.total > 0 and not step.lends
    if ends_loans then debt.total, debt.entries = 0, '' end
    if debt.rate == step.rate and debt.period == step.period then return ends_loans end
    if step.lends then
      local part, rest = muldiv(debt.part, step.period, 0, debt.period)
      debt.part = rest > 0 and part + 1 or part
    else
      debt.whole, debt.part = muldiv(time_for(debt, debt.whole, debt.part), step.rate, 0, step.period)
    end
    debt.rate, debt.period = step.rate, step.period
    owe(debt, 0, 0, 0)
    return true
  end

  local function wait(debt, step)
    if debt.whole < step.room then return 0 end
    local time, on_loan, index = time_for(debt, debt.whole - step.room, debt.part), debt.total, 0
    while on_loan > step.room do
      local ends, tokens = entry(debt, index)
      time = max(time, ends - now + time_for(debt, on_loan - step.room, 0))
      on_loan, index = on_loan - tokens, index + 1
    end
    return time
  end

  local function book(debt, step, tokens)
    local time = tokens * price(debt, step)
    local most = step.warm_up + max(step.warm_up / (#step.prices - 1), 2 * price(debt, step))
    debt.whole, debt.warmth = debt.whole + time, min(max(debt.warmth + 2 * time, 0), most)
    follow(debt, step)
  end

  local function apply(debt, step, op, tokens, delay)
    if step.prices then
      if op ~= 'lease' then return book(debt, step, op == 'add' and tokens or -tokens) end
      if debt.warmth < step.warm_up then return end
      book(debt, step, -step.returned)
      book(debt, step, min(tokens, max(floor((step.ttl - debt.whole) / price(debt, step)), 0)))
    elseif op == 'add' then
      if delay == 0 or (step.queues and delay == wait(debt, step)) then return owe(debt, tokens, 0, 0) end
      drain(debt, now + delay)
      local whole, part = muldiv(delay, debt.rate, 0, debt.period)
      owe(debt, tokens + whole, part, 0)
      debt.at = now
    elseif op == 'lease' then
      local index = position(debt, step.date)
      local ends, held = entry(debt, index)
      local carries = ends == step.date and held >= step.lent
      if carries then
        splice(debt, index, 1, ends, held - step.lent)
        owe(debt, -step.returned, 0, 0)
      end
      tokens = min(tokens, max(step.size - debt.whole - min(debt.part, 1), 0))
      owe(debt, tokens, 0, 0)
      insert(debt, ceil((now + step.ttl) / step.grid) * step.grid, tokens + (carries and step.kept or 0), 1)
    else
      local age = now - (step.date or now)
      local whole, part = muldiv(step.queues and math.abs(age) or max(age, 0), debt.rate, 0, debt.period)
      if not step.queues then return whole < tokens and owe(debt, whole - tokens, part, debt.total) end
      if age < 0 then whole, part = -whole, -part end
      local is_last = (debt.whole - tokens + whole) * debt.period + (debt.part + part) <= 0
      if is_last or not step.date then owe(debt, -tokens, 0, 0) end
    end
  end

  return { follow = follow, wait = wait, apply = apply }, muldiv, drain, time_for
end
