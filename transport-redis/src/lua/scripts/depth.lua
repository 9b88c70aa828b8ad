-- Counts the ready and held messages of some queues together.
--
-- ARGV[3]  the queues, in JSON

check_reader()
local total = 0
for _, name in ipairs(cjson.decode(ARGV[3])) do
  for _, count in ipairs(call('HMGET', key('queue', name), 'fresh', 'returned', 'held')) do
    total = total + (tonumber(count) or 0)
  end
end
return read_reply(total)
