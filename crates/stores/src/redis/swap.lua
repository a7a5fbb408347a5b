-- Replaces the document if it is still the one that the caller saw.
--
-- KEYS   the document
-- ARGV   the revision seen, the next revision, the text, the document's life in ms
-- reply  1 if it was replaced, else 0
--
-- luacheck: read globals redis KEYS ARGV

if (redis.call('HGET', KEYS[1], 'revision') or '0') ~= ARGV[1] then return 0 end
-- A full Redis takes this write and then all that follow, so the emergency switch still works.
redis.call('PEXPIRE', KEYS[1], ARGV[4])
redis.call('HSET', KEYS[1], 'revision', ARGV[2], 'text', ARGV[3])
redis.call('PEXPIRE', KEYS[1], ARGV[4])
return 1
