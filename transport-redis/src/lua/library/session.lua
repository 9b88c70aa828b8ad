-- How a session lives and ends.
--
-- The scripts that keep one alive begin with these arguments, in milliseconds:
-- ARGV[3]  the liveness limit
-- ARGV[4]  how long the client's record is kept
-- ARGV[5]  the time since its last heartbeat, by its own clock

local records_key = prefix .. 'records'

-- An attempt to connect that was given up may arrive after a later one.
local function check_not_superseded()
  if (tonumber(call('HGET', client_key, 'connection')) or 0) > connection then
    refuse('NOSESSION')
  end
end

local function is_in_time()
  return (tonumber(call('ZSCORE', sessions_key, client)) or 0) > now_millis()
end

-- The client's record outlasts the session, because a publish may be repeated across a lapse. It has
-- no time to live, which would let a `volatile` memory policy evict it.
local function keep_alive()
  local now = now_millis()
  call('ZADD', sessions_key, digits(now + ARGV[3]), client)
  call('ZADD', records_key, digits(now + ARGV[4]), client)
end

-- Live clients send a heartbeat more often than this.
local LONGEST_GAP = 2000

-- A frozen client listens too, so each is excused only once until it calls again.
local function is_any_overdue_listening(now)
  local is_any = false
  for _, other in ipairs(call('ZRANGE', sessions_key, '(0', digits(now), 'BYSCORE', 'LIMIT', 0, 64)) do
    local steps, excused_at = unpack(call('HMGET', key('client', other), 'steps', 'excused_at'))
    if other ~= client and steps and steps ~= excused_at and redis.pcall('SPUBLISH', key('wake', other), 0) == 1 then
      call('HSET', key('client', other), 'excused_at', steps)
      is_any = true
    end
  end
  return is_any
end

-- Moves every deadline along if Redis's clock has jumped since anyone's last heartbeat, or Redis
-- could take none. The caller's own clock tells, or else a client that is still connected.
local function follow_clock()
  local now = now_millis()
  local gap = now - (tonumber(call('HGET', meta_key, 'clock')) or now)
  local is_known = call('HGET', client_key, 'live')
  local jump = gap < 0 and gap
    or is_known and gap - ARGV[5] > LONGEST_GAP / 2 and gap - ARGV[5]
    or gap > LONGEST_GAP and is_any_overdue_listening(now) and gap
  for _, deadlines in ipairs(jump and { sessions_key, records_key } or {}) do
    local rows = call('ZRANGE', deadlines, '(0', '+inf', 'BYSCORE', 'WITHSCORES')
    for i = 1, #rows, 2 do
      -- A client of version 0.1.0 may have renewed its deadline by the new clock already.
      local soonest = math.min(tonumber(rows[i + 1]), now + LONGEST_GAP)
      rows[i], rows[i + 1] = digits(math.max(rows[i + 1] + jump, soonest)), rows[i]
    end
    call_with_all('ZADD', deadlines, rows)
  end
  call('HSET', meta_key, 'clock', digits(now))
end

-- What one call may spend on ending sessions, in messages. A consumer or queue counts as several.
local work_left = 4096

-- Closes a session's consumers and deletes its private queues. Returns false if there is more to
-- do, for any client's next call.
local function end_session(owner)
  call('HDEL', key('client', owner), 'live')
  call('ZADD', sessions_key, 0, owner)
  call('ZREM', prefix .. 'restoring', owner)
  while work_left > 0 do
    local owned = call('SPOP', key('owned', owner))
    if not owned then
      call('ZREM', sessions_key, owner)
      call('UNLINK', key('woken', owner))
      return true
    end
    local kind, name = string.match(owned, '^(%a+):(.*)')
    local queue = kind == 'queue' and find_even_if_damaged(name)
    if queue then
      discard(queue)
    elseif kind == 'consumer' then
      work_left = work_left - close_consumer(name)
    end
    work_left = work_left - 16
  end
  return false
end
