-- How a session lives and ends.

-- An attempt to connect that was given up may arrive after a later one.
local function check_not_superseded()
  if (tonumber(call('HGET', client_key, 'connection')) or 0) > connection then
    refuse('NOSESSION')
  end
end

local function is_in_time()
  return (tonumber(call('ZSCORE', sessions_key, client)) or 0) > now_millis()
end

-- The client's record outlasts the session, because a publish may be repeated across a lapse.
local function keep_alive(liveness, memory)
  call('ZADD', sessions_key, digits(now_millis() + liveness), client)
  call('PEXPIRE', client_key, memory)
end

-- What one call may spend on ending sessions, in messages. A consumer or queue counts as several.
local work_left = 4096

-- Closes a session's consumers and deletes its private queues. Returns false if there is more to
-- do, for any client's next call.
local function end_session(owner)
  call('HDEL', key('client', owner), 'live')
  call('ZADD', sessions_key, 0, owner)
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
      if depth(queue) > 0 then
        note('left_behind', queue, 0, depth(queue))
      end
      delete_queue(queue)
    elseif kind == 'consumer' then
      work_left = work_left - detach(name)
    end
    work_left = work_left - 16
  end
  return false
end
