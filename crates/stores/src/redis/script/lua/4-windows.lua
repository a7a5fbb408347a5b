-- A sliding window.
SHAPES[LOG] = function()
  local function follow(log, step)
    local leaves = now + step.period
    if (entry(log, #log.entries / 16 - 1) or 0) <= leaves + AHEAD_MAX then return false end
    local index = position(log, leaves)
    splice(log, index, 0, leaves, splice(log, index, #log.entries / 16 - index, 0, 0))
    return true
  end

  local function wait(log, step)
    local excess, index, leaves, tokens = log.total - step.room, 0, now
    while excess > 0 do
      leaves, tokens = entry(log, index)
      excess, index = excess - tokens, index + 1
    end
    return leaves - now
  end

  local function add(log, step, tokens, used_at)
    tokens = min(tokens, TOKENS_MAX - log.total)
    local is_exact = max(step.size, log.total + tokens) <= step.sub_windows
    insert(log, used_at + step.period, tokens, is_exact and 1 or step.width)
  end

  -- Takes out tokens that were logged with the step's date, and gives how many were still there.
  local function extract(log, step, tokens)
    local from = step.date + step.period
    local index = from > now and position(log, from) or -1
    local leaves, held = entry(log, index)
    if not leaves or leaves >= from - from % step.width + step.width then return 0 end
    splice(log, index, 1, leaves, max(held - tokens, 0))
    return min(held, tokens)
  end

  local function apply(log, step, op, tokens, delay)
    if op == 'add' then return add(log, step, tokens, now + delay - (step.age or 0)) end
    if not step.date then
      local count, leaves = 0, 0
      while tokens > 0 and entry(log, count) do
        local held
        leaves, held = entry(log, count)
        count, tokens = count + 1, tokens - held
      end
      return splice(log, 0, count, leaves, max(-tokens, 0))
    end
    if op == 'lease' then
      local unspent = step.kept + step.returned
      local kept = step.date > now and extract(log, step, unspent) == unspent and step.kept or 0
      return add(log, step, min(tokens, max(step.size - log.total - kept, 0)) + kept, now + step.ttl)
    end
    tokens = extract(log, step, tokens)
    if step.to then add(log, step, tokens, step.to) end
  end

  local function save(log)
    return cmsgpack.pack(LOG, now, log.total, log.entries), (entry(log, #log.entries / 16 - 1) or 0) - now
  end

  return { follow = follow, wait = wait, apply = apply, save = save }
end

-- A fixed window is a log of one entry, kept unpacked: `total` tokens from `at` until `ends`.
SHAPES[COUNT] = function()
  local function follow(count, step)
    local keeps = math.abs(count.ends - count.at - step.period) <= step.slack and count.at - now < CLOCK_STEP_MIN
    if now >= count.ends or keeps then return false end
    count.at, count.ends = step.start, step.ends
    return true
  end

  local function wait(count, step)
    return now < count.ends and count.total > step.room and count.ends - now or 0
  end

  -- For this long after a window's edge, a refund may be for a charge on its other side.
  local function doubt(count)
    return min(count.ends - count.at, 60e6)
  end

  local function apply(count, step, op, tokens)
    local is_dated_here = step.date and count.at <= step.date and step.date < count.ends
    if op == 'subtract' then
      if is_dated_here or not (step.date or (count.follows_use and now < count.at + doubt(count))) then
        count.total = max(count.total - tokens, 0)
      end
      return
    elseif op == 'lease' then
      if is_dated_here and now < count.ends then count.total = max(count.total - step.returned, 0) end
      tokens = min(tokens, step.size - (now < count.ends and count.total or 0))
      if tokens <= 0 then return end
    elseif now - (step.age or 0) < step.start then
      return
    end
    if now >= count.ends then
      count.follows_use = count.total > 0 and now < count.ends + doubt(count)
      count.at, count.ends, count.total = step.start, step.ends, 0
    end
    count.total = min(count.total + tokens, TOKENS_MAX)
  end

  local function save(count)
    local value = cmsgpack.pack(COUNT, count.at, count.ends - count.at, count.total, count.follows_use or false)
    return value, count.total > 0 and count.ends + doubt(count) - now or 0
  end

  return { follow = follow, wait = wait, apply = apply, save = save }
end
