-- A set of holds: a sorted set of tokens, date and id, scored by when they run out.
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

  local function report(holds, _, delay, is_found)
    reply[#reply + 1] = struct.pack(REPORT, delay, holds.total, holds.ends, is_found and 1 or 0)
  end

  local function save(holds)
    redis.call('ZADD', KEYS[holds.key], digits(-holds.total), '')
    redis.call('PEXPIRE', KEYS[holds.key], ttl_ms(holds.ends - now))
  end

  return { follow = follow, wait = wait, apply = apply, save = save, report = report }
end
