-- Begins a session, and the exchange if it is new.
--
-- ARGV[3…5]  see `session.lua`
-- ARGV[6]  a random epoch, for a new exchange
-- ARGV[7]  the list of shards, or nothing for one
-- Returns the epoch.

-- What the scripts cannot do without, each with its fewest arguments, which Redis 8 counts.
local COMMANDS = {
  HDEL = 2, HGET = 2, HGETALL = 1, HINCRBY = 3, HMGET = 2, HSET = 3, SADD = 2, SPOP = 1, SREM = 2,
  XADD = 4, XDEL = 2, XLEN = 1, XRANGE = 3, TIME = 0, UNLINK = 1,
  ZADD = 3, ZCARD = 1, ZPOPMIN = 1, ZRANGE = 3, ZREM = 2, ZSCORE = 2,
}

-- A script that is stopped half-way is not rolled back, so a missing right must show now.
local forbidden, arguments = {}, { client_key, client_key, client_key, client_key }
for command, count in pairs(COMMANDS) do
  if not redis.acl_check_cmd(command, unpack(arguments, 1, count)) then
    forbidden[#forbidden + 1] = command
  end
end
table.sort(forbidden)
if #forbidden > 0 then
  refuse('NOPERM', 'this user may not run ' .. table.concat(forbidden, ', '))
end

local epoch = check_format()
check_not_superseded()
if not epoch then
  epoch = ARGV[6]
  -- Only `meta` may have gone.
  call('HSET', meta_key, 'format', call('HGET', prefix .. 'upgraded', 'format') or FIRST_FORMAT, 'epoch', epoch)
  if ARGV[7] ~= '' then
    shards = ARGV[7]
    call('HSET', meta_key, 'format', LATEST_FORMAT, 'shards', shards)
    call('HSET', prefix .. 'upgraded', 'format', LATEST_FORMAT)
  end
elseif ARGV[7] ~= (shards or '') then
  refuse('SHARDS')
end
repair_revisions()
follow_clock()
call('HSET', client_key, 'connection', connection, 'live', 1, 'format', LATEST_FORMAT)
keep_alive()
return reply(epoch)
