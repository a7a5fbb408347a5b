-- The batch. A request is left out of the stamps if it is put off, denied or refused for memory.

-- When a step or swap needs memory that a full Redis lacks.
local NEVER, IF_ADMITTED, ALWAYS = 0, 1, 2
local function need(it, key)
  return is_full and not reply[key + 2] and it.need or NEVER
end

local NO_SWAPS, taken, waits, buckets = {}, {}, {}, nil
for request = 1, #lasts do
  local first, last, its_swaps = (lasts[request - 1] or -1) + 2, lasts[request], swaps[request] or NO_SWAPS
  local is_due, is_admitted, needs, longest, queue_max = not is_left_out[request], true, NEVER, 0, MICROS_MAX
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
      buckets = buckets or build_buckets()
      local wait = buckets.wait_for(key, step)
      if step.can_deny then
        if wait > step.patience then is_admitted = false elseif wait > longest then longest = wait end
        if step.queues and step.op then queue_max = min(queue_max, step.patience) end
      end
      waits[line], needs = wait, max(needs, need(step, key))
    end
  end
  is_admitted = is_due and is_admitted and longest <= queue_max
  local has_room = needs < (is_admitted and IF_ADMITTED or ALWAYS)
  if is_admitted then reply[2] = reply[2] + 1 end
  if not (is_admitted and has_room) then is_left_out[request] = true end

  for line = first, last, 2 do
    local key, step = lines[line], steps[lines[line + 1]]
    if not owed[key] then
      local wait = step.queues and step.room and max(waits[line], longest) or waits[line]
      local goes_ahead = not step.if_admitted or is_admitted and wait <= step.patience
      buckets.apply(key, step, wait, step.op and has_room and goes_ahead)
    elseif is_admitted then
      owed[key], taken[key] = owed[key] + step.tokens * step.period, step
    end
  end
  for at = 1, is_due and has_room and #its_swaps or 0 do
    local new = its_swaps[at][is_admitted and 'if_admitted' or 'if_denied']
    if new then replace(its_swaps[at].key, new, new.payload) end
  end
end

-- Values are written last, so that one which cannot be read leaves all of them as they were.
for key, step in pairs(taken) do
  local ticks, period = owed[key], step.period
  local value = cmsgpack.pack(DEBT, step.rate, period, now, (ticks - ticks % period) / period, ticks % period, 0)
  redis.call('SET', KEYS[key], value, 'PX', ttl_ms(ticks / step.rate))
end
if buckets then buckets.save() end
for _, batch in ipairs(stamps) do stamp(batch) end
for key, new in pairs(replaced) do write(key, new[1], new[2]) end
return reply
