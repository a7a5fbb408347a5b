-- Lists some of a hash of totals.
-- KEYS: the hash. ARGV: where its last page ended. Reply: where this one ends, and fields and values.
-- luacheck: read globals redis KEYS ARGV

return redis.call('HSCAN', KEYS[1], ARGV[1], 'COUNT', '16')
