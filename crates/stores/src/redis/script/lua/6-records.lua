-- The record of a request id or of a batch's stamps, and totals. An id's payload means nothing here.

SHAPES[RECORD] = function()
  local function is_own(record, step)
    return record.nonce == step.nonce and record.fingerprint == step.fingerprint
  end

  -- How often a line's stamp is listed, up to twice, and where first.
  local function listings(record, step, line)
    local byte = positions:sub(line, line)
    local at = record.nonce == step.nonce and record.payload:find(byte, 1, true)
    return not at and 0 or record.payload:find(byte, at + 1, true) and 2 or 1, at
  end

  local function fits(record, step, op, line)
    if now >= record.expires then return op ~= 'settle' and op ~= 'unstamp' end
    if op == 'stamp' or op == 'unstamp' then return listings(record, step, line) == (op == 'stamp' and 0 or 1) end
    if op == 'settle' then return not (record.is_pending or record.settled) end
    if op == 'withdraw' then return not is_own(record, step) or record.replays == 0 and not record.settled end
    return not op
  end

  local function wait(record, step, line)
    return fits(record, step, step.op, line) and 0 or math.huge
  end

  local function apply(record, step, op, tokens, delay, is_admitted, line)
    local goes_ahead, payload = is_admitted and delay == 0, step.payload or ''
    local is_retry = record.fingerprint == step.fingerprint and not record.is_pending
    if op == 'stamp' then payload = positions:sub(line, line) end
    if now >= record.expires or op == 'stamp' and record.nonce ~= step.nonce then
      if op == 'write' or goes_ahead and (op == 'claim' or op == 'stamp') then
        record.fingerprint, record.nonce, record.payload = step.fingerprint, step.nonce, payload
        record.date, record.expires = now, now + step.period
        record.is_pending, record.replays, record.settled = step.is_pending or false, 0, false
      end
    elseif (op == 'claim' or op == 'recall') and is_retry then
      record.replays = min(record.replays + 1, 255)
    elseif op == 'write' and is_retry and record.nonce ~= step.nonce then
      record.replays = max(record.replays, 1)
    elseif op == 'write' and is_own(record, step) then
      if record.is_pending then record.is_pending, record.expires = false, now + step.period end
      record.payload = payload
    elseif op == 'subtract' and step.date == record.date
      or op == 'withdraw' and goes_ahead and is_own(record, step) then
      record.expires = 0
    elseif op == 'settle' and goes_ahead then
      record.settled = tokens
    elseif op == 'stamp' and (goes_ahead or listings(record, step, line) == 1) then
      record.payload = record.payload .. payload
    elseif op == 'unstamp' and goes_ahead then
      local _, at = listings(record, step, line)
      if at then record.payload = record.payload:sub(1, at - 1) .. record.payload:sub(at + 1) end
    end
  end

  local function save(it)
    if not it.date then return end
    local head = cmsgpack.pack(RECORD, it.date, it.expires, it.fingerprint, it.nonce)
    return head .. cmsgpack.pack(it.is_pending, it.replays, it.settled, it.payload), it.expires - now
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
