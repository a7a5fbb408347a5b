-- Stored values.

local function unused(step, key)
  local kind = step.kind
  if kind == DEBT then
    local rate, period = step.rate, step.period
    return { kind = DEBT, rate = rate, period = period, at = now, whole = 0, part = 0, total = 0, entries = '' }
  end
  if kind == WARMTH then return { kind = WARMTH, at = now, booked = -step.saves, warmth = 0 } end
  if kind == HOLDS or kind == TOTALS then return { kind = kind, key = key } end
  if kind == RECORD then return { kind = RECORD, expires = 0 } end
  return { kind = kind, at = 0, ends = kind == COUNT and 0 or nil, total = 0, entries = '' }
end

-- A value's state as of now, and whether it must be written again even if no op changes it.
local function load(value)
  local state, kind, a, b, c, d, e, f, g, h
  if value:byte() == SHORT_DEBT then
    c, b = struct.unpack('<I7I4', value, 2)
    kind, a, c, d, e = DEBT, 1, now, muldiv(max(c - now, 0), 1, 0, b)
  else
    kind, a, b, c, d, e, f, g, h = cmsgpack.unpack(value)
  end
  if kind == DEBT then
    state = { kind = DEBT, rate = a, period = b, at = c, whole = d, part = e, total = g or 0, entries = h or '' }
  elseif kind == LOG then
    state = { kind = LOG, at = a, total = b, entries = c }
  elseif kind == COUNT then
    state = { kind = COUNT, at = a, ends = a + b, total = c, follows_use = d, entries = '' }
  elseif kind == WARMTH then
    state = { kind = WARMTH, at = a, booked = b, warmth = c, entries = '' }
  elseif kind == RECORD then
    state = { kind = RECORD, date = a, expires = b, fingerprint = c, nonce = d }
    state.is_pending, state.replays, state.settled, state.payload = e, f, g, h
    return state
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
