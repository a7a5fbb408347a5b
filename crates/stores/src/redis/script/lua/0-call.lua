-- The files of this folder, in order, are one script.
--
-- It applies a batch of requests to their buckets, each request all or nothing. It gives no verdicts:
-- the caller replays the batch on the earlier values with `sluicegate_core::algorithm`, which also
-- explains the algorithms. A differential test holds the two to the same state.
--
-- KEYS     the buckets
-- ARGV[1]  in MessagePack: when the caller will have given up; whether Redis is full; whether every
--          step is plain; the steps, each a quota and an op (see `step.rs`); the lines, each an index
--          into KEYS and one into the steps; at the same offsets, a byte for each stamp's position;
--          and for some buckets the index of a parent to start from
-- reply    the time, the number of requests admitted, each key's earlier value, and a report for
--          each line on holds or totals. The time alone means that nothing was done: the call came
--          too late, or with a calendar window that is not the current one.
--
-- Numbers are doubles. Tokens are at most 2^53 and durations 2^52 microseconds, so both are exact,
-- and so is `%` on them. Their products are not: those go through `muldiv`. Proxies that inspect
-- scripts want every command written as `redis.call('NAME', KEYS[..])`.
--
-- luacheck: read globals redis struct cmsgpack KEYS ARGV

-- A stored value's first byte (see `stored.rs`). Holds are a sorted set instead, and totals a hash.
local HOLDS, SHORT_DEBT, DEBT, COUNT, LOG, WARMTH, RECORD, TOTALS = 0, 1, 2, 3, 4, 5, 6, 7
local TOKENS_MAX, MICROS_MAX, AHEAD_MAX, CLOCK_STEP_MIN = 2 ^ 53, 2 ^ 52, 1e6, 1e7
local min, max, floor, ceil = math.min, math.max, math.floor, math.ceil

-- Before Redis 5 a script has to ask for this in order to write after TIME.
if redis.replicate_commands then redis.replicate_commands() end
local clock = redis.call('TIME')
local now = clock[1] * 1000000 + clock[2]
local deadline, is_full, is_plain, steps, lines, positions, parents = cmsgpack.unpack(ARGV[1])
if now > deadline then return { now } end
local reply = { now, 0 }

-- A key outlives its usage by one or two seconds. Redis would write some whole numbers with an exponent.
local ttls = {}
local function ttl_ms(micros)
  micros = micros < 0 and 0 or micros > MICROS_MAX and MICROS_MAX or micros
  local millis = (micros - micros % 1e6) / 1000 + 2000
  local text = ttls[millis] or string.format('%d', millis)
  ttls[millis] = text
  return text
end
