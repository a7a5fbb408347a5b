-- Renews or removes one node's post, and reads the board.
--
-- KEYS   the posts (a hash from node to expiry and post), the document
-- ARGV   the node, its post's life in ms (0: remove it), the post, the revision that the node has,
--        the document's life in ms, 1 for only the first line of each post
-- reply  a node and its post for each live node, the revision, and the document if it is news
--
-- luacheck: read globals redis struct KEYS ARGV

local clock = redis.call('TIME')
local now_ms = clock[1] * 1000 + math.floor(clock[2] / 1000)
local life_ms = tonumber(ARGV[2])

-- The first write, so that a full Redis or a replica refuses the call as it would a charge.
redis.call('HSET', KEYS[1], ARGV[1], struct.pack('<d', now_ms + life_ms) .. ARGV[3])
if life_ms > 0 then redis.call('PEXPIRE', KEYS[1], ARGV[2]) end

local fields, posts = redis.call('HGETALL', KEYS[1]), {}
for index = 1, #fields, 2 do
  local node, value = fields[index], fields[index + 1]
  local left_ms = struct.unpack('<d', value) - now_ms
  -- More life than a post is given means that the clock has stepped back.
  if left_ms <= 0 or (life_ms > 0 and left_ms > 2 * life_ms) then
    redis.call('HDEL', KEYS[1], node)
  else
    local line_feed = ARGV[6] == '1' and value:find('\n', 9, true)
    posts[#posts + 1] = { node, value:sub(9, line_feed and line_feed - 1 or -1) }
  end
end

redis.call('PEXPIRE', KEYS[2], ARGV[5])
local revision = redis.call('HGET', KEYS[2], 'revision') or '0'
return { posts, revision, revision ~= ARGV[4] and (redis.call('HGET', KEYS[2], 'text') or '') }
