-- Debts and logs as they are stored.
local function build_stored(entry, splice, muldiv, drain, time_for)
  local function unused(step, key)
    return {
      kind = step.kind, key = key, rate = step.rate, period = step.period, at = now, ends = 0,
      whole = 0 - (step.saves or 0), part = 0, warmth = 0, total = 0, entries = '',
    }
  end

  -- A value's state as of now, and whether it must be written again even if no op changes it. `a` to `h` are
  -- its fields, in the order that `stored.rs` gives.
  local function load(value)
    local state, kind, a, b, c, d, e, _, g, h
    if value:byte() == SHORT_DEBT then
      c, b = struct.unpack('<I7I4', value, 2)
      kind, a, c, d, e = DEBT, 1, now, muldiv(max(c - now, 0), 1, 0, b)
    else
      kind, a, b, c, d, e, _, g, h = cmsgpack.unpack(value)
    end
    if kind == DEBT then
      state = { kind = DEBT, rate = a, period = b, at = c, whole = d, part = e, total = g or 0, entries = h or '' }
    elseif kind == WARMTH then
      state = { kind = WARMTH, rate = 1, period = 1, at = a, whole = b, part = 0, warmth = c, total = 0, entries = '' }
    elseif kind == COUNT then
      if now >= a + b then d = c > 0 and now < a + b + min(b, REFUND_AGE_MAX) end
      local entries = c > 0 and struct.pack('<dd', a + b, c) or ''
      state = { kind = COUNT, at = a, ends = a + b, total = c, entries = entries, follows_use = d, label = e }
    else
      state = assert(kind == LOG, UNKNOWN_KIND) and { kind = LOG, at = a, total = b, entries = c }
    end
    -- No time has passed for a bucket whose clock was set back. A long window is left to `follow`.
    local is_ahead = state.at > now and not (kind == COUNT and b > CLOCK_STEP_MIN)
    if is_ahead then
      local moved = {}
      for index = 1, #state.entries / 16 do
        local leaves, tokens = entry(state, index - 1)
        moved[index] = struct.pack('<dd', leaves - (state.at - now), tokens)
      end
      state.at, state.ends, state.entries = now, kind == COUNT and now + b, table.concat(moved)
    end
    if kind == DEBT then drain(state, now) end
    local gone = 0
    while (entry(state, gone) or math.huge) <= now do gone = gone + 1 end
    if gone > 0 then splice(state, 0, gone, 0, 0) end
    return state, is_ahead
  end

  -- A state's value, and how long that is needed.
  local function dump(it)
    local last = (entry(it, #it.entries / 16 - 1) or now) - now
    if it.kind == LOG then return cmsgpack.pack(LOG, now, it.total, it.entries), last end
    if it.kind == WARMTH then
      return cmsgpack.pack(WARMTH, now, it.whole, it.warmth), max(it.warmth, it.whole + COLD_SAVES)
    elseif it.kind == COUNT then
      local length, is_needed = it.ends - it.at, it.total > 0 or it.follows_use or it.label
      local value = cmsgpack.pack(COUNT, it.at, length, it.total, it.follows_use or false, it.label or false)
      return value, is_needed and it.ends + min(length, REFUND_AGE_MAX) - now or 0
    end
    local loans = it.total > 0 and cmsgpack.pack(it.total, it.entries) or ''
    local value = cmsgpack.pack(DEBT, it.rate, it.period, now, it.whole, it.part, 0) .. loans
    return value, (it.whole * it.period + it.part) / it.rate + last
  end

  -- Takes over the usage that another algorithm left. In a log, tokens leave when they were due to.
  local function carry(old, step)
    local state, used = unused(step), old.kind == DEBT and old.whole + min(old.part, 1) or 0
    if step.kind == DEBT then
      state.whole = old.total
    elseif old.kind ~= DEBT then
      state.total, state.entries = old.total, old.entries
    end
    while state.total < used do
      local tokens = min(max(state.total, 1), used - state.total)
      local wait = time_for(old, old.whole - (used - state.total - tokens), old.part)
      splice(state, #state.entries / 16, 0, now + max(wait, 1), tokens)
    end
    return state
  end

  return unused, load, dump, carry
end
