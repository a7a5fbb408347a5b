-- Renews one node, stores those of its entries that have changed, and reads the others' changes.
-- `heartbeat.rs` explains entries and bands. While nothing changes, the work does not depend on the
-- size of the fleet.
--
-- KEYS[1]  a sorted set of each live node, at minus its expiry in ms, and of each entry, at
--          band * 2^40 + the number of the change that stored it
-- KEYS[2]  a hash of each node's record (its last stamp, then its entries' scores), and of
--          `counters` (the last change, the last change of the list of nodes, the time in ms)
-- KEYS[3]  the document
-- ARGV     the node, its life in ms, its last stamp (0: it has sent every entry), its next stamp,
--          the revision that it has, the document's life in ms, the last change that it has seen,
--          how many entries follow; a band and an entry for each; and then, for each band to read,
--          the band and the last change seen in it
-- reply    nil if the last stamp is not the stored one, and nothing was done. Otherwise the last
--          change, the live nodes if they are news, a list of changed entries for each band that
--          has any, the revision, and the document if it is news
--
-- luacheck: read globals redis KEYS ARGV

local BAND = 2 ^ 40
local node, life_ms, changes_seen = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[7])

local function digits(number)
  return string.format('%.0f', number)
end

-- The stamp in a record, and the score of its entry in each band.
local function read_record(record)
  local scores = {}
  for score in record:gmatch(' (%d+)') do scores[math.floor(tonumber(score) / BAND)] = score end
  return record:match('^%d+'), scores
end

local function remove_entry(score)
  local entry = score and redis.call('ZRANGEBYSCORE', KEYS[1], score, score)[1]
  if entry then redis.call('ZREM', KEYS[1], entry) end
end

local clock = redis.call('TIME')
local now_ms = clock[1] * 1000 + math.floor(clock[2] / 1000)

-- A replica refuses this write, as it would a charge. A full Redis takes it, and then all that follow.
redis.call('PEXPIRE', KEYS[3], ARGV[6])

local record = redis.call('HGET', KEYS[2], node) or ''
local change, roster_change, last_ms =
  (redis.call('HGET', KEYS[2], 'counters') or ''):match('(%d+) (%d+) (%d+)')
-- Once either key has been evicted or the clock has stepped back, every node has to start again.
if not change or now_ms < last_ms - life_ms
  or (record ~= '' and not redis.call('ZSCORE', KEYS[1], node)) then
  redis.call('DEL', KEYS[1])
  redis.call('DEL', KEYS[2])
  record, change, roster_change = '', 0, 0
end
change, roster_change = tonumber(change), tonumber(roster_change)

local stamp, scores = read_record(record)
if ARGV[3] ~= '0' and ARGV[3] ~= stamp then return false end

redis.call('ZADD', KEYS[1], digits(-now_ms - life_ms), node)
local expired = redis.call('ZRANGEBYSCORE', KEYS[1], digits(-now_ms), '-1')
for _, other in ipairs(expired) do
  local _, its_scores = read_record(redis.call('HGET', KEYS[2], other) or '')
  for _, score in pairs(its_scores) do remove_entry(score) end
  redis.call('ZREM', KEYS[1], other)
  redis.call('HDEL', KEYS[2], other)
end
if #expired > 0 or not stamp then change, roster_change = change + 1, change + 1 end

local first_read = 9 + 2 * tonumber(ARGV[8])
for index = 9, first_read - 1, 2 do
  local band = tonumber(ARGV[index])
  remove_entry(scores[band])
  change = change + 1
  scores[band] = digits(band * BAND + change)
  redis.call('ZADD', KEYS[1], scores[band], ARGV[index + 1])
end

record = ARGV[4]
for _, score in pairs(scores) do record = record .. ' ' .. score end
redis.call('HSET', KEYS[2], node, record,
  'counters', string.format('%.0f %.0f %.0f', change, roster_change, now_ms))
redis.call('PEXPIRE', KEYS[1], ARGV[2])
redis.call('PEXPIRE', KEYS[2], ARGV[2])

local entries = {}
for index = first_read, #ARGV, 2 do
  local start, seen = ARGV[index] * BAND, tonumber(ARGV[index + 1])
  if seen < change then
    entries[#entries + 1] =
      redis.call('ZRANGEBYSCORE', KEYS[1], digits(start + seen + 1), digits(start + change))
  end
end

local revision = redis.call('HGET', KEYS[3], 'revision') or '0'
return {
  change,
  roster_change > changes_seen and redis.call('ZRANGEBYSCORE', KEYS[1], '-inf', '-1'),
  entries,
  revision,
  revision ~= ARGV[5] and (redis.call('HGET', KEYS[3], 'text') or ''),
}
