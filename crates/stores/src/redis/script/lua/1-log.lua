-- A dated log: `total` tokens in `entries` of two doubles, when they leave and how many. Tokens leave a `period`
-- after their use, unless the step has a window from `start` until `ends`. Then they all leave together, and the
-- log's own window is from `at` until `ends`.
--
-- In each shape, `follow` moves a state to a step's quota and says whether that changed it. `wait` is the time
-- until the state is down to the step's `room`, and `apply` carries out an op.
local function build_log()
  -- Entries count from 0. Outside the log this gives nothing.
  local function entry(log, index)
    if index >= 0 and index * 16 < #log.entries then return struct.unpack('<dd', log.entries, index * 16 + 1) end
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

  local function follow(log, step)
    local leaves, index = now + step.period, 0
    if step.ends then
      local is_alike = math.abs(log.ends - log.at - step.period) <= step.slack and log.at - now < CLOCK_STEP_MIN
      if is_alike and now < log.ends then return false end
      log.at, log.ends, leaves = step.start, step.ends, step.ends
    elseif (entry(log, #log.entries / 16 - 1) or 0) > leaves + AHEAD_MAX then
      index = position(log, leaves)
    else
      return false
    end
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

  local function add(log, step, tokens, date)
    tokens, log.label = min(tokens, TOKENS_MAX - log.total), step.label
    local leaves = step.ends and (date >= step.start and log.ends or 0) or date + step.period
    insert(log, leaves, tokens, max(step.size, log.total + tokens) <= step.exact_size and 1 or step.width)
  end

  -- Takes out tokens that were logged with the step's date, and gives how many were still there.
  local function extract(log, step, tokens)
    local date = step.date
    local from = step.ends and (log.at <= date and date < log.ends and log.ends or 0) or date + step.period
    local index = from > now and position(log, from) or -1
    local leaves, held = entry(log, index)
    if not leaves or leaves >= from - from % step.width + step.width then return 0 end
    splice(log, index, 1, leaves, max(held - tokens, 0))
    return min(held, tokens)
  end

  local function apply(log, step, op, tokens, delay)
    if op == 'add' then
      add(log, step, tokens, now + delay - (step.age or 0))
    elseif op == 'lease' then
      local unspent, is_open = step.kept + step.returned, step.ends or step.date > now
      local kept = is_open and extract(log, step, unspent) == unspent and step.kept or 0
      add(log, step, min(tokens, max(step.size - log.total - kept, 0)) + kept, now + step.ttl)
    elseif step.date then
      tokens = extract(log, step, tokens)
      if step.to then add(log, step, tokens, step.to) end
    elseif not (log.follows_use and now < log.at + min(log.ends - log.at, REFUND_AGE_MAX)) then
      local count, leaves, held = 0, entry(log, 0)
      while held and tokens > held do
        count, tokens, leaves, held = count + 1, tokens - held, entry(log, count + 1)
      end
      splice(log, 0, held and count + 1 or count, leaves, held and held - tokens or 0)
    end
  end

  return { follow = follow, wait = wait, apply = apply }, entry, position, splice, insert
end
