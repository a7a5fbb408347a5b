-- One call to the logs, which `sluicegate_core::changelog` explains. A head is text that only the
-- caller understands, and '' stands for none.
--
-- KEYS     the heads (a hash by name), a generation (a hash by index), the generation to delete
-- ARGV[1]  the call, on which the other arguments and the reply depend:
--   heads                                          -> the time, and each name and head
--   read    from, most entries, most bytes         -> the entries
--   draft   name, the start of a head with this generation, index, entry, life in ms -> 1 if taken
--   commit  name, head seen, head, entries so far, life in ms, [entry]               -> 1 if taken
--
-- luacheck: read globals redis KEYS ARGV

local function has_entry(index)
  return redis.call('HGET', KEYS[2], string.format('%d', index)) ~= false
end

local function has_length(length)
  return not has_entry(length) and (length == 0 or has_entry(0) and has_entry(length - 1))
end

if ARGV[1] == 'heads' then return { redis.call('TIME'), redis.call('HGETALL', KEYS[1]) } end

if ARGV[1] == 'read' then
  local entries, bytes = {}, 0
  while #entries < tonumber(ARGV[3]) and bytes < tonumber(ARGV[4]) do
    local entry = redis.call('HGET', KEYS[2], string.format('%d', ARGV[2] + #entries))
    if not entry then break end
    entries[#entries + 1], bytes = entry, bytes + #entry
  end
  return entries
end

local head = redis.call('HGET', KEYS[1], ARGV[2]) or ''

if ARGV[1] == 'draft' then
  if head:sub(1, #ARGV[3]) == ARGV[3] or not has_length(tonumber(ARGV[4])) then return 0 end
  redis.call('HSET', KEYS[2], ARGV[4], ARGV[5])
  redis.call('PEXPIRE', KEYS[2], ARGV[6])
  return 1
end

if head ~= ARGV[3] or (ARGV[4] ~= '' and not has_length(tonumber(ARGV[5]))) then return 0 end
-- A full Redis refuses only a script's first write, and never one that deletes. So a temporary limit
-- or an entry of the audit trail is still taken then, while a table's draft is not.
redis.call('HDEL', KEYS[1], ARGV[2])
if ARGV[4] ~= '' then
  if ARGV[7] then redis.call('HSET', KEYS[2], ARGV[5], ARGV[7]) end
  redis.call('HSET', KEYS[1], ARGV[2], ARGV[4])
  redis.call('PEXPIRE', KEYS[1], ARGV[6])
  redis.call('PEXPIRE', KEYS[2], ARGV[6])
end
if KEYS[3] then redis.call('DEL', KEYS[3]) end
return 1
