-- Settles a batch of requests, each all or nothing. This is the twin of `sluicegate_core::algorithm`,
-- which explains the algorithms; a differential test holds every verdict here to the Rust's.
--
-- KEYS     the buckets
-- ARGV[1]  when the caller will have given up
-- ARGV[2]  the lines, each a LINE
-- ARGV[3…] the quotas, each a QUOTA
-- reply    the time as a double, then a VERDICT for each line. The time alone means that nothing was
--          done: the call came too late, or with a calendar window that is not the current one.
--
-- Numbers are doubles. Tokens are at most 2^53 and durations 2^52 microseconds, so both are exact,
-- and so is `%` on them. Their products are not: those go through `muldiv`.
--
-- luacheck: read globals redis struct cmsgpack KEYS ARGV

-- Index into KEYS, index into ARGV, op, flags, tokens, the op's two times, the hold's id.
local LINE = '<I4I4BBdddc16'
local GATES, ENDS_REQUEST = 1, 2
-- Index into ALGORITHMS, and the numbers that the function there takes.
local QUOTA = '<Bdddddd'
-- Fit, its wait, remaining, reset, date, the grant's tokens and ttl.
local VERDICT = '<Bdddddd'
local AFTER, RETRY_IN, TOO_LARGE, BLOCKED = 0, 1, 2, 3
-- The first op, 1, is a plain take.
local HOLD, BORROW, PEEK, FORCE, LEASE = 2, 3, 4, 5, 6
local REFUND, UNDO, RELEASE, REDATE, RESET = 7, 8, 9, 10, 11
-- A stored value's first byte. A changed layout gets a new number.
local SHORT_DEBT, DEBT, COUNT, LOG, WARMTH = 1, 2, 3, 4, 5
-- Holds are a sorted set instead.
local HOLDS = 0

local TOKENS_MAX, MICROS_MAX = 2 ^ 53, 2 ^ 52
local COLD_SAVES = 62500
-- A key outlives its usage by about this long, so that a clock which steps back a little earns nothing.
local GRACE_MS = 1000

local call, pack, unpack_from, format = redis.call, struct.pack, struct.unpack, string.format
local min, max, floor, ceil = math.min, math.max, math.floor, math.ceil

local clock = call('TIME')
local now = clock[1] * 1000000 + clock[2]

-- Redis would write some whole numbers with an exponent, and then refuse them.
local function digits(number)
  return format('%d', number)
end

local function ttl_ms(micros)
  return format('%d', (micros > 0 and micros / 1000 or 0) + GRACE_MS)
end

---- Mixed numbers: a whole and a part, which stand for whole + part / unit -------------------------

local function plus(whole, part, whole2, part2, unit)
  if part >= unit - part2 then return whole + whole2 + 1, part - (unit - part2) end
  return whole + whole2, part + part2
end

-- Stops at zero.
local function minus(whole, part, whole2, part2, unit)
  whole, part = whole - whole2, part - part2
  if part < 0 then whole, part = whole - 1, part + unit end
  if whole < 0 then return 0, 0 end
  return whole, part
end

-- (a * b + c) / unit, by doubling where the product is too large for a double.
local function muldiv(a, b, c, unit)
  local product = a * b + c
  if product < TOKENS_MAX then
    local part = product % unit
    return (product - part) / unit, part
  end
  local whole, part = floor(c / unit), c % unit
  local step, step_part = floor(b / unit), b % unit
  while a > 0 do
    if a % 2 == 1 then whole, part = plus(whole, part, step, step_part, unit) end
    step, step_part = plus(step, step_part, step, step_part, unit)
    a = floor(a / 2)
  end
  return whole, part
end

local function up(whole, part)
  return part > 0 and whole + 1 or whole
end

---- Debt: `whole + part / period` tokens as of `at`, draining at `rate` tokens a `period` ----------

local function owed(debt, time)
  local at, period = debt.at, debt.period
  if time == at then return debt.whole, debt.part end
  if time < at then
    local whole, part = muldiv(at - time, debt.rate, 0, period)
    return plus(debt.whole, debt.part, whole, part, period)
  end
  if debt.whole + debt.part == 0 then return 0, 0 end
  local whole, part = muldiv(time - at, debt.rate, 0, period)
  return minus(debt.whole, debt.part, whole, part, period)
end

local function time_for(debt, whole, part)
  local micros, rest = muldiv(whole, debt.period, part, debt.rate)
  if micros >= MICROS_MAX then return MICROS_MAX end
  return rest > 0 and micros + 1 or micros
end

local function token_bucket(rate, period, burst)
  local bucket = { kind = DEBT, lends_ahead = true }

  function bucket.unused()
    return { kind = DEBT, rate = rate, period = period, at = 0, whole = 0, part = 0, leased = 0 }
  end

  function bucket.set(debt, time, whole, part)
    debt.rate, debt.period, debt.at, debt.whole, debt.part = rate, period, time, whole, part
  end

  function bucket.subtract(debt, whole, part)
    local left, left_part = owed(debt, now)
    if left + left_part > 0 then
      debt.at, debt.whole, debt.part = now, minus(left, left_part, whole, part, debt.period)
    end
  end

  -- The same tokens, in parts of this bucket's period.
  local function owed_here(debt, time)
    local whole, part = owed(debt, time)
    if debt.period == period then return whole, part end
    return plus(whole, 0, 0, up(muldiv(part, period, 0, debt.period)), period)
  end

  function bucket.fit(debt, tokens)
    if tokens > burst then return TOO_LARGE, 0 end
    local whole, part = owed(debt, now)
    whole = whole - (burst - tokens)
    if whole < 0 or whole + part == 0 then return AFTER, 0 end
    return RETRY_IN, time_for(debt, whole, part)
  end

  function bucket.take(debt, tokens, time)
    local whole, part = owed_here(debt, time)
    whole = whole + tokens
    if whole >= TOKENS_MAX then whole, part = TOKENS_MAX, 0 end
    bucket.set(debt, time, whole, part)
    return time
  end

  function bucket.adjust(debt, op, tokens, time)
    if op == REFUND then
      bucket.subtract(debt, tokens, 0)
    elseif op == UNDO and debt.leased < time then
      local whole, part = muldiv(max(now - time, 0), debt.rate, 0, debt.period)
      bucket.subtract(debt, minus(tokens, 0, whole, part, debt.period))
    elseif op == LEASE then
      local ttl = min(time, floor(time_for(bucket.unused(), burst, 0) / 4))
      local whole, part = owed_here(debt, now)
      local least, least_part = muldiv(ttl, rate, 0, period)
      if whole < least or (whole == least and part < least_part) then
        whole, part = least, least_part
      end
      tokens = min(tokens, (minus(burst, 0, whole, part, period)))
      if tokens > 0 then
        bucket.set(debt, now, whole + tokens, part)
        debt.leased = max(now, debt.leased)
      end
      return now, tokens, ttl
    end
  end

  function bucket.level(debt)
    local whole, part = owed(debt, now)
    return max(burst - up(whole, part), 0), time_for(debt, whole, part)
  end

  return bucket
end

local function throttle(rate, period, burst)
  local bucket = token_bucket(rate, period, burst)
  bucket.lends_ahead = false

  function bucket.advance(debt)
    if debt.rate ~= rate or debt.period ~= period then
      bucket.set(debt, now, muldiv(time_for(debt, owed(debt, now)), rate, 0, period))
    end
  end

  return bucket
end

local function leaky_bucket(rate, period, max_wait)
  local queue = throttle(rate, period)
  local add = queue.take

  function queue.fit(debt)
    local whole, part = owed(debt, now + max_wait)
    if whole + part > 0 then return RETRY_IN, time_for(debt, whole, part) end
    return AFTER, time_for(debt, owed(debt, now))
  end

  function queue.take(debt, tokens)
    local turn = now + time_for(debt, owed(debt, now))
    add(debt, tokens, now)
    return turn
  end

  function queue.adjust(debt, op, tokens, turn)
    if op == REFUND or (op == UNDO and up(owed(debt, turn)) <= tokens) then
      queue.subtract(debt, tokens, 0)
    end
  end

  function queue.level(debt)
    local whole, part = owed(debt, now)
    local room, room_part = muldiv(max_wait, rate, 0, period)
    room = room - whole - (room_part < part and 1 or 0)
    return max(min(room, TOKENS_MAX - 1) + 1, 0), time_for(debt, whole, part)
  end

  return queue
end

---- Count: `tokens` used from `start` until `ends` -------------------------------------------------

local function counted(count)
  return now < count.ends and count.tokens or 0
end

-- A calendar window comes with its `start` and `ends`; for any other they are zero.
local function fixed_window(limit, length, start, ends)
  local window, slack = { kind = COUNT }, floor(length / 10)
  if ends == 0 then
    start, slack = now - now % length, 0
    ends = start + length
  elseif now < start or now >= ends then
    return nil
  end

  function window.unused()
    return { kind = COUNT, start = 0, ends = 0, tokens = 0 }
  end

  function window.fit(count, tokens)
    if tokens > limit then return TOO_LARGE, 0 end
    if counted(count) <= limit - tokens then return AFTER, 0 end
    return RETRY_IN, count.ends - now
  end

  function window.take(count, tokens)
    count.tokens = min(counted(count) + tokens, TOKENS_MAX)
    local keeps = now < count.start or math.abs(count.ends - count.start - length) <= slack
    if now >= count.ends or not keeps then count.start, count.ends = start, ends end
    return max(now, count.start)
  end

  function window.adjust(count, op, tokens, time)
    if op == REFUND or (op == UNDO and count.start <= time and time < count.ends) then
      count.tokens = max(count.tokens - tokens, 0)
    elseif op == LEASE then
      tokens = min(tokens, limit - counted(count))
      if tokens > 0 then
        local at = window.take(count, tokens)
        return at, tokens, min(time, count.ends - now)
      end
    end
  end

  function window.level(count)
    local tokens = counted(count)
    return max(limit - tokens, 0), tokens > 0 and count.ends - now or 0
  end

  return window
end

---- Log: `entries` of two doubles, when tokens leave and how many, left packed ---------------------

-- Entries count from 0. Outside the log this gives nothing.
local function entry(log, index)
  if index >= 0 and index * 16 < #log.entries then
    return unpack_from('<dd', log.entries, index * 16 + 1)
  end
end

local function time_to_empty(log)
  return max((entry(log, #log.entries / 16 - 1) or 0) - now, 0)
end

local function drop_gone(log)
  local index, leaves, tokens = 0, entry(log, 0)
  while leaves and leaves <= now do
    index, log.total = index + 1, log.total - tokens
    leaves, tokens = entry(log, index)
  end
  if index > 0 then log.entries = log.entries:sub(index * 16 + 1) end
  log.latest = max(log.latest, now)
end

local function sliding_window(limit, period, sub_windows)
  local window = { kind = LOG, lends_ahead = true, advance = drop_gone }
  local width = max(floor(period / sub_windows), 1)

  -- Puts an entry, unless it has no tokens, in place of `replaced` entries at `index`.
  local function splice(log, index, replaced, leaves, tokens)
    local new = tokens > 0 and pack('<dd', leaves, tokens) or ''
    log.entries = log.entries:sub(1, index * 16) .. new .. log.entries:sub((index + replaced) * 16 + 1)
  end

  local function position(log, leaves)
    local index = #log.entries / 16
    while index > 0 and entry(log, index - 1) >= leaves do index = index - 1 end
    return index
  end

  local function remove(log, index, tokens)
    local leaves, held = entry(log, index)
    tokens = min(tokens, held)
    splice(log, index, 1, leaves, held - tokens)
    log.total = log.total - tokens
    return tokens
  end

  local function insert(log, tokens, used_at)
    local leaves = used_at + period
    tokens = min(tokens, TOKENS_MAX - log.total)
    if tokens == 0 or leaves <= log.latest then return end
    log.total = log.total + tokens
    local shared = max(limit, log.total) <= sub_windows and 1 or width
    local from, index = leaves - leaves % shared, position(log, leaves)
    for at = index, index - 1, -1 do
      local other, held = entry(log, at)
      if other and from <= other and other < from + shared then
        return splice(log, at, 1, max(leaves, other), held + tokens)
      end
    end
    splice(log, index, 0, leaves, tokens)
  end

  local function extract(log, tokens, at)
    local leaves = at + period
    local index = position(log, leaves)
    local found = leaves > log.latest and entry(log, index)
    return found and found < leaves - leaves % width + width and remove(log, index, tokens) or 0
  end

  function window.unused()
    return { kind = LOG, latest = now, total = 0, entries = '' }
  end

  function window.fit(log, tokens)
    if tokens > limit then return TOO_LARGE, 0 end
    local excess, index = log.total - (limit - tokens), 0
    while excess > 0 do
      local leaves, gone = entry(log, index)
      excess, index = excess - gone, index + 1
      if excess <= 0 then return RETRY_IN, leaves - now end
    end
    return AFTER, 0
  end

  function window.take(log, tokens, time)
    time = max(time, log.latest)
    insert(log, tokens, time)
    return time
  end

  function window.adjust(log, op, tokens, time, to)
    if op == REFUND then
      while tokens > 0 and log.total > 0 do
        tokens = tokens - remove(log, #log.entries / 16 - 1, tokens)
      end
    elseif op == UNDO then
      extract(log, tokens, time)
    elseif op == REDATE and to < time then
      insert(log, extract(log, tokens, time), to)
    elseif op == LEASE then
      local ttl = min(time, floor(period / 4))
      tokens = min(tokens, max(limit - log.total, 0))
      insert(log, tokens, log.latest + ttl)
      return log.latest + ttl, tokens, ttl
    end
  end

  function window.level(log)
    return max(limit - log.total, 0), time_to_empty(log)
  end

  return window
end

---- Holds: a sorted set of tokens and id, scored by when they run out ------------------------------
-- The empty member's score is minus the total. These are written at once, as they may be very many.

local function concurrency(limit, hold)
  local slots = { kind = HOLDS }

  local function time_to_end(holds)
    return max((call('ZRANGE', holds.key, '-1', '-1', 'WITHSCORES')[2] or 0) - now, 0)
  end

  local function book(holds, tokens)
    holds.total = holds.total + tokens
    call('ZADD', holds.key, digits(-holds.total), '')
    call('PEXPIRE', holds.key, ttl_ms(time_to_end(holds)))
  end

  local function release(holds, member)
    call('ZREM', holds.key, member)
    return -unpack_from('<d', member)
  end

  function slots.open(key)
    local holds, freed = { kind = HOLDS, key = key, total = -(call('ZSCORE', key, '') or 0) }, 0
    for _, member in ipairs(call('ZRANGEBYSCORE', key, '1', digits(now))) do
      freed = freed + release(holds, member)
    end
    if freed ~= 0 then book(holds, freed) end
    return holds
  end

  function slots.unused(key)
    call('DEL', key)
    return { kind = HOLDS, key = key, total = 0 }
  end

  function slots.fit(holds, tokens)
    if tokens > limit then return TOO_LARGE, 0 end
    local excess, rank = holds.total - (limit - tokens), 1
    while excess > 0 do
      local found = call('ZRANGE', holds.key, digits(rank), digits(rank), 'WITHSCORES')
      excess, rank = excess - unpack_from('<d', found[1]), rank + 1
      if excess <= 0 then return RETRY_IN, found[2] - now end
    end
    return AFTER, 0
  end

  function slots.take(holds, tokens, _, op, id)
    if op == HOLD then
      call('ZADD', holds.key, digits(now + hold), pack('<dd', tokens, now + hold) .. id)
      book(holds, tokens)
    end
    return now + hold
  end

  function slots.adjust(holds, op, _, ends, _, id)
    if op ~= RELEASE then return end
    for _, member in ipairs(call('ZRANGEBYSCORE', holds.key, digits(ends), digits(ends))) do
      if member:sub(17) == id then return book(holds, release(holds, member)) end
    end
    return now, 0, 0, BLOCKED
  end

  function slots.level(holds)
    return max(limit - holds.total, 0), time_to_end(holds)
  end

  return slots
end

---- Warmth: the Rust's doubles, operation for operation --------------------------------------------

local function whole_micros(micros)
  return min(max(ceil(micros), 0), MICROS_MAX)
end

local function warm_up(rate, rate_period, period, cold_permille, saves, max_wait)
  local pace, STEPS, cold = { kind = WARMTH }, 30, 1000 / cold_permille

  local function token_time(state)
    local risen = min(floor(state.warmth * STEPS / period), STEPS) / STEPS
    return rate_period / rate / (cold + (1 - cold) * risen)
  end

  local function book(state, time)
    local most = period + max(period / STEPS, 2 * token_time(state))
    state.booked, state.warmth = state.booked + time, min(max(state.warmth + 2 * time, 0), most)
  end

  local function booked(state)
    return state.booked + max(state.at - now, 0)
  end

  function pace.unused()
    return { kind = WARMTH, at = now, booked = -min(saves, COLD_SAVES), warmth = 0 }
  end

  function pace.advance(state)
    local elapsed = max(now - state.at, 0)
    state.at, state.warmth = max(state.at, now), max(state.warmth - elapsed, 0)
    local saved = state.warmth >= period and saves or min(saves, COLD_SAVES)
    state.booked = max(state.booked - elapsed, -saved)
  end

  function pace.fit(state)
    if booked(state) <= max_wait then return AFTER, whole_micros(booked(state)) end
    return RETRY_IN, whole_micros(booked(state) - max_wait)
  end

  function pace.take(state, tokens)
    book(state, tokens * token_time(state))
    return now
  end

  function pace.adjust(state, op, tokens, ttl)
    if op == REFUND or op == UNDO then
      book(state, -(tokens * token_time(state)))
      pace.advance(state)
    elseif op == LEASE and state.warmth >= period and max_wait == 0 then
      tokens = min(tokens, max(floor((ttl - state.booked) / token_time(state)), 0))
      return pace.take(state, tokens), tokens, ttl
    end
  end

  function pace.level(state)
    local remaining = floor((max_wait - booked(state)) / token_time(state)) + 1
    return min(max(remaining, 0), TOKENS_MAX), whole_micros(booked(state))
  end

  return pace
end

---- Stored values ----------------------------------------------------------------------------------

local function decode(value)
  if value:byte() == SHORT_DEBT then
    local _, at, period = unpack_from('<BI7I4', value)
    local left = at > now and at - now or 0
    local part = left % period
    local whole = (left - part) / period
    return { kind = DEBT, rate = 1, period = period, at = at - left, whole = whole, part = part, leased = 0 }
  end
  local kind, a, b, c, d, e, f = cmsgpack.unpack(value)
  if kind == DEBT then
    return { kind = DEBT, rate = a, period = b, at = c, whole = d, part = e, leased = f }
  elseif kind == COUNT then
    return { kind = COUNT, start = a, ends = a + b, tokens = c }
  elseif kind == LOG then
    return { kind = LOG, latest = a, total = b, entries = c }
  elseif kind == WARMTH then
    return { kind = WARMTH, at = a, booked = b, warmth = c }
  end
  error('a key under the prefix holds a value that this version of sluicegate did not write')
end

-- The value, and the time until the bucket is as good as new.
local function encode(s)
  if s.kind == DEBT then
    local life, full_at = time_for(s, owed(s, now)), s.at + s.whole * s.period + s.part
    -- Twelve bytes are all that Redis's smallest allocation for a string holds.
    if s.rate == 1 and s.leased == 0 and s.period < 2 ^ 32 and full_at < TOKENS_MAX then
      return pack('<BI7I4', SHORT_DEBT, full_at, s.period), life
    end
    return cmsgpack.pack(DEBT, s.rate, s.period, s.at, s.whole, s.part, s.leased), life
  elseif s.kind == COUNT then
    local life = counted(s) > 0 and s.ends - now or 0
    return cmsgpack.pack(COUNT, s.start, s.ends - s.start, s.tokens), life
  elseif s.kind == LOG then
    return cmsgpack.pack(LOG, s.latest, s.total, s.entries), time_to_empty(s)
  end
  local life = s.at - now + whole_micros(max(s.warmth, s.booked + COLD_SAVES))
  return cmsgpack.pack(WARMTH, s.at, s.booked, s.warmth), life
end

local function used(state)
  if state.kind == DEBT then return up(owed(state, now)) end
  if state.kind == COUNT then return counted(state) end
  drop_gone(state)
  return state.total
end

---- Settling ---------------------------------------------------------------------------------------

local ALGORITHMS =
  { token_bucket, throttle, leaky_bucket, fixed_window, sliding_window, concurrency, warm_up }

local quotas, values, states = {}, {}, {}
local reply = { pack('<d', now) }

if now > tonumber(ARGV[1]) then return reply[1] end
for index = 3, #ARGV do
  local algorithm, a, b, c, d, e, f = unpack_from(QUOTA, ARGV[index])
  quotas[index] = ALGORITHMS[algorithm](a, b, c, d, e, f)
  if not quotas[index] then return reply[1] end
end

-- The bucket's state, of the quota's kind and brought up to now.
local function state_of(bucket, quota)
  local state = states[bucket]
  if not state then
    if quota.open then
      state = quota.open(KEYS[bucket])
    else
      values[bucket] = call('GET', KEYS[bucket])
      state = values[bucket] and decode(values[bucket]) or quota.unused()
    end
  end
  if state.kind ~= quota.kind then
    local tokens = min(used(state), TOKENS_MAX)
    state = quota.unused()
    if tokens > 0 then quota.take(state, tokens, now) end
  end
  if quota.advance then quota.advance(state) end
  states[bucket] = state
  return state
end

local function assess(state, quota, op, tokens, max_wait)
  if op > LEASE then return AFTER, 0 end
  if op == LEASE then return quota.fit(state, 1) end
  if tokens > TOKENS_MAX then return TOO_LARGE, 0 end
  local fit, wait = quota.fit(state, tokens)
  if op == BORROW and quota.lends_ahead and fit == RETRY_IN and wait <= max_wait then fit = AFTER end
  return fit, wait
end

local function settle(bucket, quota, op, tokens, time, time2, id, fit, wait, admitted)
  local state = states[bucket]
  local at, lent, ttl, refusal
  if op <= BORROW then
    if admitted and fit == AFTER then
      at = quota.take(state, tokens, quota.lends_ahead and now + wait or now, op, id)
    end
  elseif op == FORCE then
    at = quota.take(state, min(tokens, TOKENS_MAX), now, op)
  elseif op == RESET then
    state = quota.unused(KEYS[bucket])
    states[bucket] = state
  elseif op ~= PEEK then
    at, lent, ttl, refusal = quota.adjust(state, op, min(tokens, TOKENS_MAX), time, time2, id)
  end
  local remaining, reset = quota.level(state)
  return pack(VERDICT, refusal or fit, wait, remaining, reset, at or now, lent or 0, ttl or 0)
end

local lines, offset = ARGV[2], 1
while offset <= #lines do
  local bucket, quota, op, flags, tokens, time, time2, id, after = unpack_from(LINE, lines, offset)
  if flags >= ENDS_REQUEST then
    -- A request of one line is read once.
    quota, offset = quotas[quota], after
    local fit, wait = assess(state_of(bucket, quota), quota, op, tokens, time)
    reply[#reply + 1] = settle(bucket, quota, op, tokens, time, time2, id, fit, wait, true)
  else
    local fits, waits, admitted = {}, {}, true
    local _
    after = offset
    repeat
      bucket, quota, op, flags, tokens, time, _, _, after = unpack_from(LINE, lines, after)
      local fit, wait = assess(state_of(bucket, quotas[quota]), quotas[quota], op, tokens, time)
      fits[#fits + 1], waits[#waits + 1] = fit, wait
      admitted = admitted and (fit == AFTER or flags % 2 ~= GATES)
    until flags >= ENDS_REQUEST
    for index, fit in ipairs(fits) do
      bucket, quota, op, _, tokens, time, time2, id, offset = unpack_from(LINE, lines, offset)
      state_of(bucket, quotas[quota])
      reply[#reply + 1] =
        settle(bucket, quotas[quota], op, tokens, time, time2, id, fit, waits[index], admitted)
    end
  end
end

-- A full Redis refuses a script's first write or none, so it cannot cut this short.
for bucket, stored in pairs(values) do
  local value, life = encode(states[bucket])
  if value ~= stored and (stored or life > 0) then
    call('SET', KEYS[bucket], value, 'PX', ttl_ms(life))
  end
end
return table.concat(reply)
