-- A set of holds: a sorted set of tokens, date and id, scored by when they run out.
-- The empty member's score is minus the total. Holds are written at once, as they may be very many.
local function build_holds()
  -- A wait is worked out from this many holds. Past them each is taken to hold one token.
  local SCANNED_MAX = 128

  local function digits(number)
    return string.format('%.0f', number)
  end

  local function ranked(holds, first, last)
    return redis.call('ZRANGE', KEYS[holds.key], digits(first), digits(last), 'WITHSCORES')
  end

  local function ending(holds, from, to)
    return redis.call('ZRANGEBYSCORE', KEYS[holds.key], digits(from), digits(to))
  end

  local function release(holds, members)
    for first = 1, #members, 1000 do
      redis.call('ZREM', KEYS[holds.key], unpack(members, first, min(first + 999, #members)))
    end
    for _, member in ipairs(members) do holds.total = holds.total - struct.unpack('<d', member) end
    holds.ends = max(tonumber(ranked(holds, -1, -1)[2] or 0), 0)
    return #members > 0
  end

  local function follow(holds)
    if holds.is_open then return false end
    if is_full then redis.call('ZREM', KEYS[holds.key], 'none') end
    local total = redis.call('ZSCORE', KEYS[holds.key], '')
    holds.is_open, holds.total, reply[holds.key + 2] = true, -(total or 0), total or reply[holds.key + 2]
    return total and release(holds, ending(holds, 1, now))
  end

  local function wait(holds, step)
    local excess, latest, scanned = holds.total - step.room, now + step.period, 0
    if excess <= 0 then return 0 end
    -- The holds that a clock left behind when it was set back end one `hold` from now.
    if holds.ends > latest + CLOCK_STEP_MIN then
      for _, member in ipairs(ending(holds, latest, holds.ends)) do
        redis.call('ZADD', KEYS[holds.key], digits(latest), member)
      end
      holds.ends = latest
    end
    while scanned < SCANNED_MAX do
      local last = min(scanned + excess, SCANNED_MAX)
      local found = ranked(holds, scanned + 1, last)
      for index = 1, #found, 2 do
        excess = excess - struct.unpack('<d', found[index])
        if excess <= 0 then return found[index + 1] - now end
      end
      scanned = last
    end
    return (ranked(holds, scanned + excess, scanned + excess)[2] or holds.ends) - now
  end

  local function apply(holds, step, op, tokens)
    if op == 'add' then
      local ends = now + step.period
      holds.total, holds.ends = holds.total + tokens, max(holds.ends, ends)
      local member = struct.pack('<dd', tokens, ends) .. step.id
      return redis.call('ZADD', KEYS[holds.key], digits(ends), member, digits(-holds.total), '')
    end
    for _, member in ipairs(ending(holds, step.date, step.date)) do
      if member:sub(17) == step.id then return release(holds, { member }) end
    end
  end

  local function save(holds)
    redis.call('ZADD', KEYS[holds.key], digits(-holds.total), '')
    redis.call('PEXPIRE', KEYS[holds.key], ttl_ms(holds.ends - now))
  end

  return { follow = follow, wait = wait, apply = apply, save = save }
end
