-- Records, which mean nothing here: a head, a date, an expiry and a payload (see `records.rs`). The caller says
-- what it expects and what is to replace that. A request that meets anything else is put off, untouched.

local HEAD, records, replaced, is_left_out = 32, {}, {}, {}

local function record(key)
  if records[key] == nil then
    local value = read(key)
    assert(not value or value:byte() == RECORD, UNKNOWN_KIND)
    records[key] = value and now < struct.unpack('<d', value, HEAD + 9) and value
  end
  return records[key]
end

local function is_expected(swap)
  local value, expected = record(swap.key), swap.expected
  return expected == nil or value == expected or value and value:sub(1, HEAD) == expected
end

local function replace(key, new, payload)
  local date, expires = now, now
  if not new.is_new then date, expires = struct.unpack('<dd', records[key], HEAD + 1) end
  if new.life then expires = now + new.life end
  local value = new.head .. struct.pack('<dd', date, expires) .. payload
  records[key], replaced[key] = now < expires and value, { value, expires - now }
end

-- A batch's stamps are a record whose payload lists a byte for each admitted request. None may be listed yet.
for _, batch in ipairs(stamps) do
  local value = record(batch.key)
  if value and value:sub(1, #batch.name) == batch.name then
    batch.head, batch.listed, batch.is_new, batch.life = value:sub(1, HEAD), value:sub(HEAD + 17), nil, nil
    for at = 1, #batch.positions do
      if batch.listed:find(batch.positions:sub(at, at), 1, true) then is_left_out[batch.requests:byte(at)] = true end
    end
  end
end

local function stamp(batch)
  local positions, at = batch.positions, 0
  if next(is_left_out) then
    positions = positions:gsub('.', function()
      at = at + 1
      return is_left_out[batch.requests:byte(at)] and ''
    end)
  end
  if positions ~= '' then replace(batch.key, batch, (batch.listed or '') .. positions) end
end
