-- Who may take a queue's next message, and how they hear of it.
--
-- A consumer is named `CLIENT:NUMBER`. One with room in its window waits in the queue's line.

local function client_of(consumer)
  return string.match(consumer, '(.*):(.*)')
end

-- Returns whether the consumer's client heard. If not (it is away, or one of us may not use the
-- channel), the wake-up waits for its next heartbeat.
local function notify(consumer)
  local owner, number = client_of(consumer)
  if redis.pcall('SPUBLISH', key('wake', owner), number) == 1 then
    return true
  end
  call('SADD', key('woken', owner), number)
  return false
end

local function notify_all(queue)
  for _, consumer in ipairs(call('ZRANGE', key('consumers', queue.name), 0, -1)) do
    notify(consumer)
  end
end

local function count_held(consumer)
  return tonumber(call('HGET', key('consumer', consumer), 'held')) or 0
end

-- In a single-active queue: the longest-attached consumer, once no other holds anything.
local function active_consumer(queue)
  local first = call('ZRANGE', key('consumers', queue.name), 0, 0)[1]
  return first and count_held(first) == queue.held and first
end

-- Wakes the longest-waiting consumer that can take the head now. Its trade wakes the next.
-- Returns whether one heard.
local function wake_next(queue)
  if queue.partitions > 0 and queue.has_other_consumers then
    -- Their terms have changed.
    return notify_all(queue)
  elseif queue.fresh + queue.returned == 0 or queue.paused == 1 then
    return
  elseif queue.partitions > 0 then
    return with_lanes().wake(queue)
  end
  local line = key('line', queue.name)
  local head = first_returned(queue)
  local is_suspect = head and queue.delivery_limit == 0 and head.deliveries + 1 >= ALONE_FROM_DELIVERY
  local function wake(consumer)
    return (not is_suspect or count_held(consumer) <= (tonumber(call('HGET', key('consumer', consumer), 'idle')) or 0))
      and call('ZREM', line, consumer) == 1
      and notify(consumer)
  end

  if queue.single_active == 1 then
    local active = active_consumer(queue)
    return active and wake(active)
  end
  -- The first nearly always can, which spares reading a long line.
  local first = call('ZRANGE', line, 0, 0)[1]
  if not first or wake(first) then
    return first
  end
  for _, consumer in ipairs(call('ZRANGE', line, 0, -1)) do
    if wake(consumer) then
      return true
    end
  end
end

local function is_timed(queue)
  return queue.timer > 0 or queue.ttl > 0 or queue.stored.timer > 0
end

-- Every change to a queue ends here, so none can forget to wake.
local function commit(queue)
  if is_timed(queue) then
    return with_timing().commit(queue)
  end
  save(queue)
  wake_next(queue)
end
