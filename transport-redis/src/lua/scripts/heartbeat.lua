-- Keeps the caller's session alive, ends those that have lapsed, checks a few queues, and advances
-- those whose timers have run out.
--
-- ARGV[3…5]  see `session.lua`
-- Returns the milliseconds until it next has work, the latest revision, and the numbers of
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
local pause = math.max(next_lapse - now, 0)
-- All clients together take one step in so many milliseconds, and the one that took it goes on.
local STEP_MILLIS = 4
if format == LATEST_FORMAT and math.abs(now - (tonumber(call('HGET', meta_key, 'advanced')) or 0)) >= STEP_MILLIS then
  call('HSET', meta_key, 'advanced', digits(now))
  pause = with_timing().advance_all() and math.min(pause, STEP_MILLIS) or pause
end
local revision = latest_revisions()
if shards then
  use_copies()
  repair_revisions()
end
return reply({ pause, revision, call('SPOP', key('woken', client), 65536) })
