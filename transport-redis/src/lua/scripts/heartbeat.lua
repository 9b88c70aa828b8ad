-- Keeps the caller's session alive, ends those that have lapsed, and checks a few queues.
--
-- ARGV[3…5]  see `session.lua`
-- Returns the milliseconds until a session can next lapse, the latest revision, and the numbers of
-- the caller's consumers that could not be woken through its channel.

check_session()
follow_clock()
if not is_in_time() then
  refuse('NOSESSION')
end
keep_alive()

local now = now_millis()
for _, lapsed in ipairs(call('ZRANGE', sessions_key, 0, digits(now), 'BYSCORE', 'LIMIT', 0, 256)) do
  if not end_session(lapsed) then
    break
  end
end
for _, gone in ipairs(call('ZRANGE', records_key, '-inf', digits(now), 'BYSCORE', 'LIMIT', 0, 256)) do
  if end_session(gone) then
    call('UNLINK', key('client', gone))
    call('ZREM', records_key, gone)
  end
end
repair_revisions()
audit_some_queues()
local next_lapse = call('ZRANGE', sessions_key, 0, 0, 'WITHSCORES')[2]
return reply({ math.max(next_lapse - now, 0), (latest_revisions()), call('SPOP', key('woken', client), 65536) })
