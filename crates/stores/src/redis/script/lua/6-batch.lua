-- The batch.

local shapes, states, followed, is_changed, is_taken, waits = {}, {}, {}, {}, {}, {}

-- The bucket's state, of the step's kind and moved to its quota, and the step's shape.
local function open(key, step)
  local state, parent, shape = states[key], parents[key], shapes[step.shape] or SHAPES[step.shape]()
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

-- When a step or swap needs memory that a full Redis lacks: 1 if its request is admitted, and 2 in any case.
local function need(it, key)
  return is_full and not reply[key + 2] and it.need or 0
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

local NO_SWAPS = {}
for request = 1, #lasts do
  local first, last, its_swaps = (lasts[request - 1] or -1) + 2, lasts[request], swaps[request] or NO_SWAPS
  local is_due, is_admitted, needs, longest, queue_max = not is_left_out[request], true, 0, 0, MICROS_MAX
  for at = 1, #its_swaps do
    local swap = its_swaps[at]
    is_due, is_admitted = is_expected(swap) and is_due, is_admitted and not swap.denies
    needs = max(needs, need(swap, swap.key))
  end
  if not is_due then last = 0 end

  -- A request goes after the longest wait among the lines that can deny it.
  for line = first, last, 2 do
    local key, step = lines[line], steps[lines[line + 1]]
    if owed[key] then
      is_admitted = is_admitted and owed[key] <= step.room * step.period
    else
      local state, shape = open(key, step)
      local wait = max(not step.room and 0 or step.room < 0 and math.huge or shape.wait(state, step), step.after or 0)
      if step.can_deny then
        if wait > step.patience then is_admitted = false elseif wait > longest then longest = wait end
        if step.queues and step.op then queue_max = min(queue_max, step.patience) end
      end
      waits[line], needs = wait, max(needs, need(step, key))
    end
  end
  is_admitted = is_due and is_admitted and longest <= queue_max
  local has_room = needs < (is_admitted and 1 or 2)
  if is_admitted then reply[2] = reply[2] + 1 end
  if not (is_admitted and has_room) then is_left_out[request] = true end

  for line = first, last, 2 do
    local key, step = lines[line], steps[lines[line + 1]]
    if not owed[key] then
      local wait = step.queues and step.room and max(waits[line], longest) or waits[line]
      apply(key, step, wait, step.op and has_room and (not step.if_admitted or is_admitted and wait <= step.patience))
    elseif is_admitted then
      owed[key], is_taken[key] = owed[key] + step.tokens * step.period, step
    end
  end
  for at = 1, is_due and has_room and #its_swaps or 0 do
    local new = its_swaps[at][is_admitted and 'if_admitted' or 'if_denied']
    if new then replace(its_swaps[at].key, new, new.payload) end
  end
end

for key = 1, #KEYS do
  local step, state = is_taken[key], is_changed[key] and states[key]
  if step then
    local ticks, period = owed[key], step.period
    local value = cmsgpack.pack(DEBT, step.rate, period, now, (ticks - ticks % period) / period, ticks % period, 0)
    redis.call('SET', KEYS[key], value, 'PX', ttl_ms(ticks / step.rate))
  elseif state and state.kind == HOLDS then
    shapes.holds.save(state)
  elseif state then
    local value, life = dump(state)
    if life > 0 or reply[key + 2] or parents[key] then write(key, value, life) end
  end
end
for _, batch in ipairs(stamps) do stamp(batch) end
return reply
