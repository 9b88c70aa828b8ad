-- Detaches any client's consumer, and leaves a record that tells it so.
--
-- ARGV[3]  the queue
-- ARGV[4]  the consumer
-- Returns how many messages it held, or nothing if there is no such consumer.

check_session()
local queue, id = get_queue(ARGV[3]), ARGV[4]
if not call('ZSCORE', key('consumers', queue.name), id) then
  return reply(false)
end
local held = detach(id)
call('HSET', key('consumer', id), 'evicted', 1)
call('SADD', key('owned', (client_of(id))), 'consumer:' .. id)
notify(id)
return reply(held)
