-- Removes scheduled copies from a page of the queues that have any.
--
-- ARGV[3]  the name that cancels them
-- ARGV[4]  the bound from which to go through the queues
-- ARGV[5]  for `Command::CancelOthers`, the id to keep
-- Returns how many went, and the bound to go on from, if there may be more.

check_session()
local QUEUES = 128
local names = call('ZRANGE', prefix .. 'scheduling', ARGV[4], '+', 'BYLEX', 'LIMIT', 0, QUEUES)
local total = 0
for _, name in ipairs(names) do
  local queue = find_queue(name)
  if queue then
    local count, has_more = with_timing().cancel(queue, ARGV[3], ARGV[5])
    total = total + count
    if count > 0 then
      commit(queue)
    end
    if has_more then
      return reply({ total, '[' .. name })
    end
  end
end
return reply({ total, #names == QUEUES and '(' .. names[QUEUES] })
