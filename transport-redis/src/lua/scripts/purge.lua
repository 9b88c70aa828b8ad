-- Removes a queue's ready messages.
--
-- ARGV[3]  the queue
-- Returns how many there were.

check_session()
local queue = get_queue(ARGV[3])
local returned_key = key('returned', queue.name)
for _, member in ipairs(call('ZRANGE', returned_key, 0, -1)) do
  call('XDEL', queue.stream, parse_returned(member).id)
end

-- A stream cannot be cut from its tail, and the held entries are few, so they move to a new one.
local held = call('XRANGE', queue.stream, '-', queue.cursor)
call('UNLINK', queue.stream, returned_key)
queue.cursor, queue.last_large = START, START
for _, entry in ipairs(held) do
  queue.cursor = call('XADD', queue.stream, entry[1], unpack(entry[2]))
end

local purged = queue.fresh + queue.returned
queue.purged = queue.purged + purged
queue.fresh, queue.fresh_bytes, queue.returned, queue.returned_bytes = 0, 0, 0, 0
commit(queue)
return reply(purged)
