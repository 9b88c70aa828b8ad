-- Tells whether all shards are known to have a queue's bindings.
--
-- ARGV[3]  the queue

check_reader()
local bound = tonumber(call('HGET', key('queue', ARGV[3]), 'bound_stamp')) or 0
return read_reply(bound <= (tonumber(call('HGET', meta_key, 'spread')) or 0) and 1 or 0)
