-- The buckets, whatever their shape. Making these functions takes time, which a call with only plain debts is spared.
local function build_buckets()
  local log, entry, position, splice, insert = build_log()
  local debt, muldiv, drain, time_for = build_debt(entry, position, splice, insert)
  local unused, load, dump, carry = build_stored(entry, splice, muldiv, drain, time_for)
  local shapes, states, followed, is_changed = { log = log, debt = debt }, {}, {}, {}

  -- The bucket's state, of the step's kind and moved to its quota, and the step's shape.
  local function open(key, step)
    local state, parent, shape = states[key], parents[key], shapes[step.shape] or build_holds()
    if followed[key] == step then return state, shape end
    if step.kind == COUNT and not step.ends then
      step.start = now - now % step.period
      step.ends = step.start + step.period
    end
    if not state and step.kind ~= HOLDS and (reply[key + 2] or read(key)) then
      state, is_changed[key] = load(reply[key + 2])
    elseif not state and parent and read(parent) then
      state = load(reply[parent + 2])
      is_changed[key] = state.rate == step.rate and state.period == step.period
      state = is_changed[key] and state
    end
    state = state or unused(step, key)
    if state.kind ~= step.kind then state, is_changed[key] = carry(state, step), true end
    if shape.follow(state, step) then is_changed[key] = true end
    states[key], followed[key], shapes[step.shape] = state, step, shape
    return state, shape
  end

  local function wait_for(key, step)
    local state, shape = open(key, step)
    return max(not step.room and 0 or step.room < 0 and math.huge or shape.wait(state, step), step.after or 0)
  end

  local function apply(key, step, wait, goes_ahead)
    local state, shape = open(key, step)
    local is_found = false
    if goes_ahead and step.op == 'reset' then
      if step.kind == HOLDS then redis.call('DEL', KEYS[key]) end
      states[key], followed[key] = unused(step, key), nil
      state = open(key, step)
    elseif goes_ahead then
      is_found = shape.apply(state, step, step.op, step.tokens, wait)
    end
    is_changed[key] = is_changed[key] or goes_ahead
    if step.kind ~= HOLDS then return end
    reply[#reply + 1] = struct.pack('<dddd', wait, state.total, state.ends, is_found and 1 or 0)
  end

  local function save()
    for key, state in pairs(states) do
      if is_changed[key] and state.kind == HOLDS then
        shapes.holds.save(state)
      elseif is_changed[key] then
        local value, life = dump(state)
        if life > 0 or reply[key + 2] or parents[key] then write(key, value, life) end
      end
    end
  end

  return { wait_for = wait_for, apply = apply, save = save }
end

-- A plain debt is only taken from, has no loans and keeps its rate. All that it needs is its ticks `owed`.
local owed = {}
for key = 1, #KEYS do
  local step = steps[plain[key]]
  local value = step and redis.call('GET', KEYS[key]) or false
  reply[key + 2], owed[key] = value, step and not value and 0 or false
  if value and value:byte() == DEBT then
    local _, rate, period, at, whole, part, _, on_loan = cmsgpack.unpack(value)
    local ticks = whole * period + part
    if rate == step.rate and period == step.period and at <= now and ticks < TOKENS_MAX and not on_loan then
      ticks = ticks - (now - at) * rate
      owed[key] = ticks > 0 and ticks or 0
    end
  end
end
