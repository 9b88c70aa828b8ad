-- Notes that the caller has begun or finished to restore its queues: see `Command::Restoring`.
--
-- ARGV[3]  1 if it has begun

check_session()
if ARGV[3] == '1' then
  call('ZADD', prefix .. 'restoring', 'NX', digits(now_millis()), client)
else
  call('ZREM', prefix .. 'restoring', client)
end
return reply(0)
