-- Begins a session, and the exchange if it is new.
--
-- ARGV[3]   the liveness limit, in milliseconds
-- ARGV[4]   how long the client's record is kept, in milliseconds
-- ARGV[5]   a random epoch, for a new exchange
-- ARGV[6…]  every command that the scripts use
-- Returns the epoch.

-- A script that is stopped half-way is not rolled back, so a missing right must show now.
local forbidden = {}
for i = 6, #ARGV do
  if not redis.acl_check_cmd(ARGV[i], client_key, client_key, client_key, client_key) then
    forbidden[#forbidden + 1] = ARGV[i]
  end
end
if #forbidden > 0 then
  refuse('NOPERM', 'this user may not run ' .. table.concat(forbidden, ', '))
end

local epoch = check_format()
check_not_superseded()
if not epoch then
  epoch = ARGV[5]
  call('HSET', meta_key, 'format', FORMAT, 'epoch', epoch)
end
call('HSET', client_key, 'connection', connection, 'live', 1)
keep_alive(ARGV[3], ARGV[4])
return reply(epoch)
