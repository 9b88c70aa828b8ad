-- Attaches a consumer with a closed window. If it is there already, it releases all that it holds
-- but the given messages.
--
-- ARGV[3]   the queue
-- ARGV[4]   the consumer's number
-- ARGV[5]   its name
-- ARGV[6]   1 if it must be there already
-- ARGV[7]   those that it keeps, in JSON: see `Run` in `outcomes.rs`
-- ARGV[8]   1 if it depends on deferring
-- ARGV[9]   1 if it clears suspects
-- ARGV[10]  1 if it takes one message only
-- Returns how many handouts it has had. Those that are still on their way are void.

check_session()
local id = client .. ':' .. ARGV[4]
if is_evicted(id) then
  return reply(0)
end
local queue, consumer = get_queue(ARGV[3]), find_consumer(id)
check_owner(queue)
if not consumer and ARGV[6] == '1' then
  refuse('NOQUEUE')
elseif consumer and consumer.queue ~= queue.name then
  refuse('ATTACHED')
elseif ARGV[8] == '1' then
  with_timing().upgrade()
end

if consumer then
  local kept = {}
  for _, run in ipairs(cjson.decode(ARGV[7])) do
    for at = run[2], run[3] do
      kept[run[1] .. '/' .. at] = true
    end
  end
  for entry, claim in pairs(all_claims(consumer)) do
    for _, run in ipairs(claim.runs) do
      for at = run[1], run[2] do
        if not kept[entry .. '/' .. at] then
          release(queue, consumer, entry, at, at)
        end
      end
    end
  end
  save_consumer(consumer)
  call('ZREM', key('line', queue.name), id)
else
  queue.tickets, queue.has_other_consumers = queue.tickets + 1, true
  call('HSET', key('consumer', id), 'queue', queue.name, 'name', ARGV[5], unpack(ARGV[9] == '1' and { 'cleared', 0 } or {}))
  if ARGV[10] == '1' then
    call('HSET', key('consumer', id), 'takes_one', 1)
  end
  call('ZADD', key('consumers', queue.name), queue.tickets, id)
  call('SADD', key('owned', client), 'consumer:' .. id)
end
commit(queue)
return reply(consumer and consumer.handouts or 0)
