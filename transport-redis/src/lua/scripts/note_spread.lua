-- Notes that all shards have copies of this one's bindings up to a stamp.
--
-- ARGV[3]  the stamp

check_session()
if tonumber(ARGV[3]) > (tonumber(call('HGET', meta_key, 'spread')) or 0) then
  call('HSET', meta_key, 'spread', ARGV[3])
end
return reply(0)
