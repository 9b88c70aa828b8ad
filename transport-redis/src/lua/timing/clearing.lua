-- Purging, deleting and mending what a queue keeps for time.

-- `held` has the entries that stay.
function timing.purge(queue, held)
  local expiring, times = key('expiring', queue.name), {}
  for _, entry in ipairs(held) do
    times[entry[1]] = call('ZSCORE', expiring, entry[1]) or nil
  end
  call('UNLINK', expiring, key('ids', queue.name))
  for id, time in pairs(times) do
    watch(queue, id, tonumber(time))
  end
  clear_schedule(open(queue))
end

function timing.delete(queue)
  clear_schedule(queue)
  call('UNLINK', key('expiring', queue.name), key('ids', queue.name))
  call('ZREM', timers_key, queue.name)
end

-- Sets the counts right, and lists the queue again, in case a key went missing.
function timing.audit(queue)
  local missing = open(queue).scheduled - call('ZCARD', key('schedule', queue.name))
  if missing ~= 0 then
    note('schedule_damaged', queue, queue.scheduled, queue.scheduled - missing)
    queue.dropped, queue.enqueued = queue.dropped + math.max(missing, 0), queue.enqueued - math.min(missing, 0)
    queue.scheduled = queue.scheduled - missing
    set_timer(queue, now)
    find_next_due(queue)
  end
  if queue.scheduled > 0 then
    call('ZADD', scheduling_key, 0, queue.name)
  end
  if queue.timer > 0 then
    call('ZADD', timers_key, digits(queue.timer), queue.name)
  end
end
