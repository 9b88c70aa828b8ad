-- Counts the ready and held messages of some queues together.
--
-- ARGV[3…]  the queues

check_session()
local total = 0
for i = 3, #ARGV do
  local queue = find_queue(ARGV[i])
  total = total + (queue and depth(queue) or 0)
end
return reply(total)
