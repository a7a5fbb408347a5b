-- Token buckets, throttles and leaky buckets.
SHAPES[DEBT] = function()
  local function follow(debt, step)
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

  local function apply(debt, step, op, tokens, delay)
    if op == 'add' then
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
      local whole, part = muldiv(math.abs(age), debt.rate, 0, debt.period)
      if not step.queues then
        if age <= 0 then whole, part = 0, 0 end
        if whole < tokens then owe(debt, whole - tokens, part, debt.total) end
      else
        if age < 0 then whole, part = -whole, -part end
        local is_last = (debt.whole - tokens + whole) * debt.period + (debt.part + part) <= 0
        if is_last or not step.date then owe(debt, -tokens, 0, 0) end
      end
    end
  end

  local function save(debt)
    local life = (debt.whole * debt.period + debt.part) / debt.rate
    if debt.total == 0 then return cmsgpack.pack(DEBT, debt.rate, debt.period, now, debt.whole, debt.part, 0), life end
    local value = cmsgpack.pack(DEBT, debt.rate, debt.period, now, debt.whole, debt.part, 0, debt.total, debt.entries)
    return value, life + entry(debt, #debt.entries / 16 - 1) - now
  end

  return { follow = follow, wait = wait, apply = apply, save = save }
end

-- Warm-up is a debt of time in doubles, which follow the Rust's operation for operation.
SHAPES[WARMTH] = function()
  local STEPS, COLD_SAVES = 30, 62500

  local function follow(pace, step)
    pace.warmth = max(pace.warmth - (now - pace.at), 0)
    local saves = pace.warmth >= step.period and step.saves or min(step.saves, COLD_SAVES)
    pace.at, pace.booked = now, max(pace.booked - (now - pace.at), -saves)
    return true
  end

  local function token_time(pace, step)
    local risen = min(floor(pace.warmth * STEPS / step.period), STEPS) / STEPS
    return step.token_time / (step.cold + (1 - step.cold) * risen)
  end

  local function book(pace, step, tokens)
    local time = tokens * token_time(pace, step)
    local most = step.period + max(step.period / STEPS, 2 * token_time(pace, step))
    pace.booked, pace.warmth = pace.booked + time, min(max(pace.warmth + 2 * time, 0), most)
  end

  local function apply(pace, step, op, tokens)
    if op == 'add' then return book(pace, step, tokens) end
    if op == 'lease' and pace.warmth < step.period then return end
    book(pace, step, -(step.returned or tokens))
    follow(pace, step)
    if op == 'lease' then
      book(pace, step, min(tokens, max(floor((step.ttl - pace.booked) / token_time(pace, step)), 0)))
    end
  end

  local function save(pace)
    return cmsgpack.pack(WARMTH, now, pace.booked, pace.warmth), max(pace.warmth, pace.booked + COLD_SAVES)
  end

  return { follow = follow, wait = function(pace) return max(ceil(pace.booked), 0) end, apply = apply, save = save }
end
