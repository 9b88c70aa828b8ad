-- Counts the ready and held messages of some queues together.
--
-- ARGV[3]  the queues, in JSON

check_reader()
local total = 0
for _, name in ipairs(cjson.decode(ARGV[3])) do
  local counts = call('HMGET', key('queue', name), 'fresh', 'returned', 'held', 'scheduled', 'next_due')
  for i = 1, 3 do
    total = total + (tonumber(counts[i]) or 0)
  end
  -- Those that are due and have not been moved yet count as one.
  total = total + ((tonumber(counts[4]) or 0) > 0 and (tonumber(counts[5]) or 0) <= now_micros() and 1 or 0)
end
return read_reply(total)
