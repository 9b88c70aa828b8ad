-- Notes that the caller has begun or finished to restore its queues: see `Command::Restoring`.
--
-- ARGV[3]  1 if it has begun

check_session()
-- Every client reports the same loss, but a failover can bring another.
local SAME_LOSS_MILLIS = 600000
if now_millis() - (tonumber(call('HGET', meta_key, 'state_lost')) or 0) > SAME_LOSS_MILLIS then
  call('HSET', meta_key, 'state_lost', digits(now_millis()))
end
if ARGV[3] == '1' then
  call('ZADD', restoring_key, 'NX', digits(now_millis()), client)
else
  call('ZREM', restoring_key, client)
end
return reply(0)
