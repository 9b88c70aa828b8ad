-- Removes a queue with all that it has.
--
-- ARGV[3]  the queue
-- Returns how many messages went with it.

check_session()
local queue = find_even_if_damaged(ARGV[3]) or refuse('NOQUEUE')
local messages = queue_messages(queue)
delete_queue(queue)
return reply(messages)
