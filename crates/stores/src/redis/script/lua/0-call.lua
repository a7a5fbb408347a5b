-- The files of this folder, in order, are one script.
--
-- It applies a batch of requests, each all or nothing, to buckets of three shapes: a debt, a dated log and
-- a set of holds. It gives no verdicts: the caller replays the batch on the earlier values with
-- `sluicegate_core::algorithm`, which also explains the algorithms. A differential test holds the two
-- to the same state.
--
-- KEYS     the buckets and records
-- ARGV[1]  in MessagePack, what `arguments.rs` describes
-- reply    the time, the number of requests admitted, each key's earlier value, and a report for
--          each line on holds. The time alone means that the call was for another time, and did nothing.
--
-- Numbers are doubles. Tokens are at most 2^53 and durations 2^52 microseconds, so both are exact,
-- and so is `%` on them. Their products are not: those go through `muldiv`. Proxies that inspect
-- scripts want every command written as `redis.call('NAME', KEYS[..])`.
--
-- luacheck: read globals redis struct cmsgpack KEYS ARGV

-- A stored value's first byte (see `stored.rs`). Holds are a sorted set instead.
local HOLDS, SHORT_DEBT, DEBT, COUNT, LOG, WARMTH, RECORD = 0, 1, 2, 3, 4, 5, 6
local TOKENS_MAX, MICROS_MAX = 2 ^ 53, 2 ^ 52
local AHEAD_MAX, CLOCK_STEP_MIN, REFUND_AGE_MAX, COLD_SAVES = 1e6, 1e7, 6e7, 62500
local UNKNOWN_KIND = 'a key under the prefix holds a value that this version of sluicegate did not write'
local min, max, floor, ceil = math.min, math.max, math.floor, math.ceil

local clock = redis.call('TIME')
local now = clock[1] * 1000000 + clock[2]
local earliest, deadline, is_full, steps, lines, lasts, plain, parents, fields, swaps, stamps = cmsgpack.unpack(ARGV[1])
if now < earliest or now > deadline then return { now } end
local reply, ttls = { now, 0 }, {}

-- A key outlives its usage by one or two seconds. Redis would write some whole numbers with an exponent.
local function ttl_ms(micros)
  micros = micros < 0 and 0 or micros > MICROS_MAX and MICROS_MAX or micros
  local millis = (micros - micros % 1e6) / 1000 + 2000
  local text = ttls[millis] or string.format('%d', millis)
  ttls[millis] = text
  return text
end

local function read(key)
  reply[key + 2] = fields[key] and redis.call('HGET', KEYS[key], fields[key])
    or not fields[key] and redis.call('GET', KEYS[key])
  return reply[key + 2]
end

-- A full Redis refuses a script's first write or none, and lets it write once it has tried to remove something.
local function write(key, value, life)
  if fields[key] then
    if is_full then redis.call('HDEL', KEYS[key], 'none') end
    redis.call('HSET', KEYS[key], fields[key], value)
    return redis.call('PEXPIRE', KEYS[key], ttl_ms(life))
  end
  if is_full then redis.call('DEL', KEYS[key]) end
  redis.call('SET', KEYS[key], value, 'PX', ttl_ms(life))
end
