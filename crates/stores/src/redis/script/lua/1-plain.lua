-- The commonest batch only takes from token buckets and sets stamps. While those buckets have no loans and
-- keep their rate, a debt is one number of ticks. On meeting anything else this leaves the batch, untouched,
-- to the rest.
local function take_plainly()
  local held, rates, taken, records, first, is_admitted, admitted = {}, {}, {}, {}, 1, true, 0
  local decode, encode, byte, find, sub = cmsgpack.unpack, cmsgpack.pack, string.byte, string.find, string.sub
  for line = 1, #lines, 2 do
    local key, step = lines[line], steps[lines[line + 1]]
    local owed, period, nonce = held[key], step.period, step.nonce
    if not owed then
      local value = redis.call('GET', KEYS[key])
      owed, reply[key + 2], rates[key], taken[key] = nonce and '' or 0, value, step, false
      if value and nonce then
        local record = { decode(value) }
        if record[5] == nonce and now < record[3] then owed, records[key] = record[9], record end
      elseif value then
        if byte(value) ~= DEBT then return end
        local _, rate, unit, at, whole, part, _, on_loan = decode(value)
        owed = whole * period + part
        if on_loan or rate ~= step.rate or unit ~= period or at > now or owed >= TOKENS_MAX then return end
        owed = owed - (now - at) * rate
        if owed < 0 then owed = 0 end
      end
      held[key] = owed
    elseif rates[key].rate ~= step.rate or rates[key].period ~= period or rates[key].nonce ~= nonce then
      return
    end
    if nonce then
      if find(owed, sub(positions, line, line), 1, true) then return end
    elseif owed > step.room * period then
      is_admitted = false
    end
    if step.is_last then
      for at = first, is_admitted and line or 0, 2 do
        key, step = lines[at], steps[lines[at + 1]]
        held[key] = step.nonce and held[key] .. sub(positions, at, at) or held[key] + step.tokens * step.period
        taken[key] = true
      end
      first, is_admitted, admitted = line + 2, true, is_admitted and admitted + 1 or admitted
    end
  end
  for key = 1, #KEYS do
    if taken[key] then
      local owed, step = held[key], rates[key]
      local rate, period = step.rate, step.period
      if rate then
        local value = encode(DEBT, rate, period, now, (owed - owed % period) / period, owed % period, 0)
        redis.call('SET', KEYS[key], value, 'PX', ttl_ms(owed / rate))
      else
        local record = records[key] or { RECORD, now, now + period, step.fingerprint, step.nonce, false, 0, false }
        record[9] = owed
        redis.call('SET', KEYS[key], encode(unpack(record)), 'PX', ttl_ms(record[3] - now))
      end
    end
  end
  reply[2] = admitted
  return true
end
if is_plain and take_plainly() then return reply end
