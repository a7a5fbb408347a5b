-- Applies a batch of requests to their buckets, each request all or nothing. It gives no verdicts:
-- the caller replays the batch on the earlier values with `sluicegate_core::algorithm`, which also
-- explains the algorithms. A differential test holds the two to the same state.
--
-- KEYS     the buckets
-- ARGV[1]  in MessagePack: when the caller will have given up; whether Redis is full; the steps, each
--          a quota and an op (see `step.rs`); the lines, each an index into KEYS and one into the
--          steps; and for some buckets the index of a parent to start from
-- reply    the time, the number of requests admitted, each key's earlier value, and a REPORT for
--          each line on a set of holds. The time alone means that nothing was done: the call came
--          too late, or with a calendar window that is not the current one.
--
-- Numbers are doubles. Tokens are at most 2^53 and durations 2^52 microseconds, so both are exact,
-- and so is `%` on them. Their products are not: those go through `muldiv`. Proxies that inspect
-- scripts want every command written as `redis.call('NAME', KEYS[..])`.
--
-- luacheck: read globals redis struct cmsgpack KEYS ARGV

-- A stored value's first byte (see `stored.rs`). Holds are a sorted set instead.
local HOLDS, SHORT_DEBT, DEBT, COUNT, LOG, WARMTH = 0, 1, 2, 3, 4, 5
local TOKENS_MAX, MICROS_MAX, AHEAD_MAX, CLOCK_STEP_MIN = 2 ^ 53, 2 ^ 52, 1e6, 1e7
local min, max, floor, ceil = math.min, math.max, math.floor, math.ceil

-- Before Redis 5 a script has to ask for this in order to write after TIME.
if redis.replicate_commands then redis.replicate_commands() end
local clock = redis.call('TIME')
local now = clock[1] * 1000000 + clock[2]
local deadline, is_full, steps, lines, parents = cmsgpack.unpack(ARGV[1])
if now > deadline then return { now } end
local reply = { now, 0 }

-- A key outlives its usage by a second. Redis would write some whole numbers with an exponent.
local function ttl_ms(micros)
  micros = micros < 0 and 0 or micros > MICROS_MAX and MICROS_MAX or micros
  return string.format('%d', (micros - micros % 1000) / 1000 + 1000)
end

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
      local count, leaves, held = 0, 0, 0
      while tokens > 0 and entry(log, count) do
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
    return step.token_time / (step.cold + (1 - step.cold) * (min(floor(pace.warmth * STEPS / step.period), STEPS) / STEPS))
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

---- A set of holds: a sorted set of tokens, date and id, scored by when they run out ---------------
-- The empty member's score is minus the total. Holds are written at once, as they may be very many.

SHAPES[HOLDS] = function()
  -- The wait, the total and the last end after the op, and whether a release found its hold.
  local REPORT = '<dddd'
  -- A wait is worked out from this many holds. Past them each is taken to hold one token.
  local SCANNED_MAX = 128

  local function digits(number)
    return string.format('%.0f', number)
  end

  local function release(holds, members)
    for first = 1, #members, 1000 do
      redis.call('ZREM', KEYS[holds.key], unpack(members, first, min(first + 999, #members)))
    end
    for _, member in ipairs(members) do holds.total = holds.total - struct.unpack('<d', member) end
    holds.ends = max(tonumber(redis.call('ZRANGE', KEYS[holds.key], '-1', '-1', 'WITHSCORES')[2] or 0), 0)
    return #members > 0
  end

  local function follow(holds)
    if holds.ends then return false end
    -- Once a script has removed something, or tried to, a full Redis lets it write.
    if is_full then redis.call('ZREM', KEYS[holds.key], 'none') end
    local total = redis.call('ZSCORE', KEYS[holds.key], '')
    holds.total, holds.ends, reply[holds.key + 2] = -(total or 0), 0, total or reply[holds.key + 2]
    return total and release(holds, redis.call('ZRANGEBYSCORE', KEYS[holds.key], '1', digits(now)))
  end

  local function wait(holds, step)
    local excess, latest = holds.total - step.room, now + step.period
    if excess <= 0 then return 0 end
    -- The holds that a clock left behind when it was set back end one `hold` from now.
    if holds.ends > latest + CLOCK_STEP_MIN then
      for _, member in ipairs(redis.call('ZRANGEBYSCORE', KEYS[holds.key], digits(latest), '+inf')) do
        redis.call('ZADD', KEYS[holds.key], digits(latest), member)
      end
      holds.ends = latest
    end
    local scanned = 0
    while scanned < SCANNED_MAX do
      local last = min(scanned + excess, SCANNED_MAX)
      local found = redis.call('ZRANGE', KEYS[holds.key], digits(scanned + 1), digits(last), 'WITHSCORES')
      for index = 1, #found, 2 do
        excess = excess - struct.unpack('<d', found[index])
        if excess <= 0 then return found[index + 1] - now end
      end
      scanned = last
    end
    local rank = digits(scanned + excess)
    return (redis.call('ZRANGE', KEYS[holds.key], rank, rank, 'WITHSCORES')[2] or holds.ends) - now
  end

  local function apply(holds, step, op, tokens)
    if op == 'add' then
      local ends = now + step.period
      holds.total, holds.ends = holds.total + tokens, max(holds.ends, ends)
      local member = struct.pack('<dd', tokens, ends) .. step.id
      return redis.call('ZADD', KEYS[holds.key], digits(ends), member, digits(-holds.total), '')
    end
    for _, member in ipairs(redis.call('ZRANGEBYSCORE', KEYS[holds.key], digits(step.date), digits(step.date))) do
      if member:sub(17) == step.id then return release(holds, { member }) end
    end
  end

  local function report(holds, delay, is_found)
    reply[#reply + 1] = struct.pack(REPORT, delay, holds.total, holds.ends, is_found and 1 or 0)
  end

  local function save(holds)
    redis.call('ZADD', KEYS[holds.key], digits(-holds.total), '')
    redis.call('PEXPIRE', KEYS[holds.key], ttl_ms(holds.ends - now))
  end

  return { follow = follow, wait = wait, apply = apply, save = save, report = report }
end

---- Stored values ----------------------------------------------------------------------------------

local function unused(step, key)
  local kind = step.kind
  if kind == DEBT then
    return { kind = DEBT, rate = step.rate, period = step.period, at = now, whole = 0, part = 0, total = 0, entries = '' }
  end
  if kind == WARMTH then return { kind = WARMTH, at = now, booked = -step.saves, warmth = 0 } end
  if kind == HOLDS then return { kind = HOLDS, key = key } end
  return { kind = kind, at = 0, ends = kind == COUNT and 0 or nil, total = 0, entries = '' }
end

-- A value's state as of now, and whether it must be written again even if no op changes it.
local function load(value)
  local state, kind, a, b, c, d, e, _, on_loan, loans
  if value:byte() == SHORT_DEBT then
    c, b = struct.unpack('<I7I4', value, 2)
    kind, a, c, d, e = DEBT, 1, now, muldiv(max(c - now, 0), 1, 0, b)
  else
    kind, a, b, c, d, e, _, on_loan, loans = cmsgpack.unpack(value)
  end
  if kind == DEBT then
    state = { kind = DEBT, rate = a, period = b, at = c, whole = d, part = e, total = on_loan or 0, entries = loans or '' }
  elseif kind == LOG then
    state = { kind = LOG, at = a, total = b, entries = c }
  elseif kind == COUNT then
    state = { kind = COUNT, at = a, ends = a + b, total = c, follows_use = d, entries = '' }
  elseif kind == WARMTH then
    state = { kind = WARMTH, at = a, booked = b, warmth = c, entries = '' }
  else
    error('a key under the prefix holds a value that this version of sluicegate did not write')
  end
  -- No time has passed for a bucket whose clock was set back. A long window is left to `follow`.
  local is_ahead = state.at > now and not (kind == COUNT and b > CLOCK_STEP_MIN)
  if is_ahead then
    local moved = {}
    for index = 1, #state.entries / 16 do
      local leaves, tokens = entry(state, index - 1)
      moved[index] = struct.pack('<dd', leaves - (state.at - now), tokens)
    end
    state.at, state.ends, state.entries = now, kind == COUNT and now + b or nil, table.concat(moved)
  end
  if kind == DEBT then drain(state, now) end
  if state.entries ~= '' then
    local gone = 0
    while (entry(state, gone) or math.huge) <= now do gone = gone + 1 end
    if gone > 0 then splice(state, 0, gone, 0, 0) end
  end
  return state, is_ahead
end

-- Takes over the usage that another algorithm left. In a log, tokens leave when they were due to.
local function carry(old, step)
  local state = unused(step)
  local used = old.kind == DEBT and old.whole + min(old.part, 1) or now < (old.ends or math.huge) and old.total or 0
  if step.kind ~= LOG then
    if used > 0 then step.shape.apply(state, { start = step.start, ends = step.ends }, 'add', used, 0) end
  elseif old.kind == COUNT then
    splice(state, 0, 0, old.ends, used)
  end
  while step.kind == LOG and state.total < used do
    local tokens = min(max(state.total, 1), used - state.total)
    local wait = time_for(old, old.whole - (used - state.total - tokens), old.part)
    splice(state, #state.entries / 16, 0, now + max(wait, 1), tokens)
  end
  return state
end

---- The batch --------------------------------------------------------------------------------------

local shapes, states, is_changed, waits = {}, {}, {}, {}

for _, step in ipairs(steps) do
  if step.kind == COUNT and not step.ends then
    step.start = now - now % step.period
    step.ends = step.start + step.period
  elseif step.ends and (now < step.start or now >= step.ends) then
    return { now }
  end
  shapes[step.kind] = shapes[step.kind] or SHAPES[step.kind]()
  step.shape = shapes[step.kind]
end
for key = 1, #KEYS do reply[key + 2] = false end

-- The bucket's state, of the step's kind and moved to its quota.
local function open(key, step)
  local state = states[key]
  if not state then
    local value, parent = step.kind ~= HOLDS and redis.call('GET', KEYS[key]), parents[key]
    reply[key + 2] = value
    if value then
      state, is_changed[key] = load(value)
    elseif parent then
      reply[parent + 2] = redis.call('GET', KEYS[parent])
      state = reply[parent + 2] and load(reply[parent + 2])
      is_changed[key] = state and state.rate == step.rate and state.period == step.period
      state = is_changed[key] and state
    end
    state = state or unused(step, key)
  end
  if state.kind ~= step.kind then state, is_changed[key] = carry(state, step), true end
  if step.shape.follow(state, step) then is_changed[key] = true end
  states[key] = state
  return state
end

local first = 1
while first < #lines do
  -- A request goes after the longest wait among the lines that can deny it.
  local last, is_admitted, has_room, longest, queue_max = first - 2, true, true, 0, MICROS_MAX
  repeat
    last = last + 2
    local key, step = lines[last], steps[lines[last + 1]]
    local state, room = open(key, step), step.room
    local wait = not room and 0 or room < 0 and math.huge or step.shape.wait(state, step)
    if step.after and step.after > wait then wait = step.after end
    if step.can_deny then
      if wait > step.patience then is_admitted = false elseif wait > longest then longest = wait end
      if step.queues and step.op then queue_max = min(queue_max, step.patience) end
    end
    if is_full and step.needs_memory and not reply[key + 2] then has_room = false end
    waits[last] = wait
  until step.is_last
  is_admitted = is_admitted and longest <= queue_max
  if is_admitted then reply[2] = reply[2] + 1 end

  for line = first, last, 2 do
    local key, step, wait, result = lines[line], steps[lines[line + 1]], waits[line], nil
    local state, op = first == last and states[key] or open(key, step), step.op
    if step.queues and step.room and wait < longest then wait = longest end
    if op and has_room and (not step.if_admitted or is_admitted and wait <= step.patience) then
      if op == 'reset' then
        if step.kind == HOLDS then redis.call('DEL', KEYS[key]) end
        states[key] = unused(step, key)
        open(key, step)
      else
        result = step.shape.apply(state, step, op, step.tokens, wait)
      end
      is_changed[key] = true
    end
    if step.kind == HOLDS then step.shape.report(states[key], wait, result) end
  end
  first = last + 2
end

-- A full Redis refuses a script's first write or none, so it cannot cut this short.
for key, state in pairs(states) do
  if is_changed[key] then
    local value, life = shapes[state.kind].save(state)
    if value and (life > 0 or reply[key + 2] or parents[key]) then
      if is_full then redis.call('DEL', KEYS[key]) end
      redis.call('SET', KEYS[key], value, 'PX', ttl_ms(life))
    end
  end
end
return reply
