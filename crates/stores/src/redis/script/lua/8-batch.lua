-- The batch.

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
    local value, parent = not step.shape.report and redis.call('GET', KEYS[key]), parents[key]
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
    local wait = not room and 0 or room < 0 and math.huge or step.shape.wait(state, step, last)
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
        result = step.shape.apply(state, step, op, step.tokens, wait, is_admitted, line)
      end
      is_changed[key] = true
    end
    if step.shape.report then step.shape.report(states[key], step, wait, result) end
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
