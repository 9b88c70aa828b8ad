-- Keeps the caller's session alive, and ends those that have lapsed.
--
-- ARGV[3]  the liveness limit, in milliseconds
-- ARGV[4]  how long the client's record is kept, in milliseconds
-- Returns the milliseconds until a session can next lapse, and the numbers of the caller's
-- consumers that could not be woken through its channel.

check_session()
if not (check_format() and is_in_time()) then
  refuse('NOSESSION')
end
keep_alive(ARGV[3], ARGV[4])

local now = now_millis()
for _, lapsed in ipairs(call('ZRANGE', sessions_key, 0, digits(now), 'BYSCORE', 'LIMIT', 0, 256)) do
  if not end_session(lapsed) then
    break
  end
end
local next_lapse = call('ZRANGE', sessions_key, 0, 0, 'WITHSCORES')[2]
return reply({ math.max(next_lapse - now, 0), call('SPOP', key('woken', client), 65536) })
