-- When a queue next has something to do, and who sees to it. Redis has no timers of its own.
--
-- A queue's `timer` may be earlier than it need be, but never later. One of its waiting consumers, the
-- `timekeeper`, trades at that time. Heartbeats look after the queues that have none.

local now = now_micros()
local timers_key = prefix .. 'timers'
timing.now = now

-- Reads the fields that `find_queue` leaves as text.
local function open(queue)
  local stored = queue.stored
  if type(stored.expired) ~= 'number' then
    for _, field in ipairs({
      'last_serial', 'large', 'largest', 'next_due', 'retrying', 'timekeeper_at', 'expired', 'duplicates', 'ids_forgotten',
    }) do
      stored[field] = tonumber(stored[field]) or 0
    end
    stored.timekeeper, stored.retry_reason = stored.timekeeper or '', stored.retry_reason or ''
  end
  return queue
end
timing.open = open

local function set_timer(queue, time)
  queue.timer = queue.timer > 0 and math.min(queue.timer, time) or time
end

local function has_timekeeper(queue)
  return queue.timekeeper_at <= math.max(queue.timer, now + 1) and call('ZSCORE', key('line', queue.name), queue.timekeeper)
end

local function follow_ttl(queue)
  if queue.ttl > 0 and queue.has_put_back then
    set_timer(queue, now)
  elseif queue.ttl > 0 and queue.fresh + queue.returned > 0 then
    set_timer(queue, now + queue.ttl)
  end
end

-- For a consumer that waits: the microseconds after which it is to trade, if it is the one that has to.
function timing.appoint_timekeeper(queue, consumer)
  follow_ttl(open(queue))
  if queue.timer > 0 and (queue.timekeeper == consumer.id or not has_timekeeper(queue)) then
    queue.timekeeper, queue.timekeeper_at = consumer.id, math.max(queue.timer, now + 1)
    return math.max(queue.timer - now, 0)
  end
end

-- The timekeeper is the first to get what falls due, so one that cannot decode that must not stay it.
function timing.step_back(queue, consumer)
  call('ZREM', key('line', queue.name), consumer.id)
  queue.timekeeper = open(queue).timekeeper ~= consumer.id and queue.timekeeper or ''
end

local function wake_any(queue)
  local line = key('line', queue.name)
  repeat
    local first = call('ZPOPMIN', line)[1]
  until not first or notify(first)
end

function timing.commit(queue)
  follow_ttl(open(queue))
  if queue.timer == 0 then
    queue.timekeeper = ''
    call('ZREM', timers_key, queue.name)
  elseif queue.timer ~= queue.stored.timer then
    call('ZADD', timers_key, digits(queue.timer), queue.name)
  end
  save(queue)
  for _, counter in ipairs({ 'expired', 'ids_forgotten' }) do
    if queue[counter] > queue.stored[counter] then
      note(counter, queue, queue.stored[counter], queue[counter])
    end
  end
  if not wake_next(queue) and queue.timer > 0 and not has_timekeeper(queue) then
    wake_any(queue)
  end
end
