-- Advances a marker, by which nodes notice that a server has lost data. A marker that has gone, or has
-- a lower count than a node has seen, gets a new id, so that every other node notices too.
--
-- KEYS   the marker
-- ARGV   the id and the count that the node saw last, a new id, the marker's life in ms
-- reply  the id, the count, and 1 if Redis is out of memory
--
-- luacheck: read globals redis KEYS ARGV

local id, count = (redis.call('GET', KEYS[1]) or ''):match('^(%d+) (%d+)$')
if not id or (id == ARGV[1] and tonumber(count) < tonumber(ARGV[2])) then id, count = ARGV[3], 0 end
local marker = string.format('%s %.0f', id, count + 1)

local is_refused = redis.pcall('SET', KEYS[1], marker, 'PX', ARGV[4]).err
if is_refused then
  -- A full Redis takes this write and then all that follow. One that refuses any write fails here.
  redis.call('PEXPIRE', KEYS[1], ARGV[4])
  redis.call('SET', KEYS[1], marker, 'PX', ARGV[4])
end
return { id, count + 1, is_refused and 1 or 0 }
