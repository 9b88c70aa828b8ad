-- Removes a queue with all that it has.
--
-- ARGV[3]  the queue
-- ARGV[4]  1 to refuse if it has consumers
-- ARGV[5]  1 to refuse if it has messages
-- Returns how many messages went with it.

check_session()
local queue = find_even_if_damaged(ARGV[3]) or refuse('NOQUEUE')
local messages = queue_messages(queue)
if ARGV[4] == '1' and has_users(queue) then
  refuse('HASCONSUMERS')
elseif ARGV[5] == '1' and messages > 0 then
  refuse('HASMESSAGES')
end
delete_queue(queue)
return reply(messages)
