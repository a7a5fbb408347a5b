-- The record of a request id, and totals. Both hold a payload, which means nothing here.

SHAPES[RECORD] = function()
  local function wait(record, step)
    local exists = now < record.expires
    local is_open = exists and not (record.is_pending or record.settled)
    if step.op == 'settle' then return is_open and 0 or math.huge end
    local is_untold = is_open and record.replays == 0 and record.date == step.date
    if step.op == 'withdraw' then return is_untold and 0 or math.huge end
    return exists and step.op and math.huge or 0
  end

  local function apply(record, step, op, tokens, delay, is_admitted)
    local goes_ahead, is_same = is_admitted and delay == 0, record.fingerprint == step.fingerprint
    if now >= record.expires then
      if op == 'write' or (op == 'claim' and goes_ahead) then
        record.fingerprint, record.date, record.expires = step.fingerprint, now, now + step.period
        record.is_pending, record.replays, record.settled = step.is_pending or false, 0, false
        record.payload = step.payload or ''
      end
    elseif (op == 'claim' or op == 'recall') and is_same and not record.is_pending then
      record.replays = min(record.replays + 1, 255)
    elseif op == 'write' and is_same then
      if record.is_pending then record.is_pending, record.expires = false, now + step.period end
      record.payload = step.payload or ''
    elseif op == 'settle' and goes_ahead then
      record.settled = tokens
    elseif (op == 'subtract' and step.date == record.date) or (op == 'withdraw' and goes_ahead) then
      record.expires = 0
    end
  end

  local function save(it)
    if not it.date then return end
    local value =
      cmsgpack.pack(RECORD, it.date, it.expires, it.fingerprint, it.is_pending, it.replays, it.settled, it.payload)
    return value, it.expires - now
  end

  return { follow = function() end, wait = wait, apply = apply, save = save }
end

-- The totals that are listed together share a hash, and are written at once. A field's value is the
-- total and the limit as doubles, and then the label.
SHAPES[TOTALS] = function()
  local function read(totals, step)
    local value = redis.call('HGET', KEYS[totals.key], step.field)
    return value and struct.unpack('<d', value) or 0, value
  end

  local function apply(totals, step, op, tokens)
    local used, value = read(totals, step)
    if op == 'add' then
      used = min(used + tokens, TOKENS_MAX)
      value, totals.expires = struct.pack('<dd', used, step.limit or -1) .. (step.payload or ''), step.expires
    elseif value then
      used = max(used - tokens, 0)
      value = struct.pack('<d', used) .. value:sub(9)
    end
    if is_full then redis.call('HDEL', KEYS[totals.key], 'none') end
    if value then redis.call('HSET', KEYS[totals.key], step.field, value) end
    return used
  end

  local function report(totals, step, _, used)
    reply[#reply + 1] = used or read(totals, step)
  end

  local function save(totals)
    if totals.expires then redis.call('PEXPIRE', KEYS[totals.key], ttl_ms(totals.expires - now)) end
  end

  return { follow = function() end, apply = apply, save = save, report = report }
end
