-- Finding and mending a queue that has lost a key, to eviction or by hand.

-- Ends the queue's subscriptions, and makes all that is left in its stream fresh again.
local function rebuild(queue)
  local before, name = depth(queue), queue.name
  remove_consumers(queue)
  call('UNLINK', key('returned', name), key('spent', name))
  forget_indexes(queue)
  queue.cursor, queue.taken, queue.sparse = START, 0, 0
  queue.returned, queue.returned_bytes, queue.held, queue.held_bytes = 0, 0, 0, 0
  if queue.lanes > 0 then
    with_lanes().rebuild(queue)
  else
    queue.fresh, queue.fresh_bytes = count_stream(queue.stream)
  end
  queue.enqueued = queue.enqueued + math.max(depth(queue) - before, 0)
  queue.dropped = queue.dropped + math.max(before - depth(queue), 0)
  note('rebuilt', queue, before, depth(queue))
end

local function has_session(owner)
  if call('ZSCORE', sessions_key, owner) then
    return true
  end
  -- One that is missing from the list has lapsed, but nobody would end it.
  return call('HGET', key('client', owner), 'live') and call('ZADD', sessions_key, 0, owner)
end

-- Whether a consumer that holds nothing may have lost its place in the line.
local function may_be_forgotten(queue, id, line)
  if queue.fresh + queue.returned == 0 or queue.paused == 1 then
    return false
  elseif queue.interval > 0 and (tonumber(call('HGET', key('consumer', id), 'turn')) or 0) > now_micros() then
    return false
  end
  return #line == 0 or queue.partitions > 0 and not call('ZSCORE', key('line', queue.name), id)
end

-- Returns how many messages the queue's consumers can account for.
local function audit_consumers(queue)
  local held, consumers = 0, call('ZRANGE', key('consumers', queue.name), 0, -1)
  local line = call('ZRANGE', key('line', queue.name), 0, #consumers == 0 and -1 or 0)
  for _, id in ipairs(consumers) do
    local consumer = find_consumer(id)
    if not (consumer and has_session((client_of(id)))) then
      forget_consumer(queue, id)
      notify(id)
    elseif consumer.held > 0 then
      held = held + (call('HGETALL', consumer.held_key)[1] and consumer.held or 0)
    elseif may_be_forgotten(queue, id, line) then
      notify(id)
    end
  end
  for _, id in ipairs(#consumers == 0 and line or {}) do
    forget_consumer(queue, id)
    notify(id)
  end
  return held, #consumers
end

-- Each call goes on where the last one stopped.
local function audit_some_queues()
  local consumers_left = 256
  local audited = tonumber(call('HGET', meta_key, 'audited')) or 0
  local page = call('ZRANGE', revisions_key, '(' .. digits(audited), '+inf', 'BYSCORE', 'LIMIT', 0, 16, 'WITHSCORES')
  audited = 0
  for i = 1, #page, 2 do
    local queue = find_queue(page[i])
    if queue and queue.owner and not has_session(queue.owner) then
      delete_queue(queue)
    elseif queue then
      local held, consumers = audit_consumers(queue)
      local members = queue.lanes > 0 and queue.returned > 0 and tonumber(queue.runs) or queue.returned
      if held ~= queue.held or call('ZCARD', key('returned', queue.name)) ~= members then
        rebuild(queue)
      end
      if format == LATEST_FORMAT then
        with_timing().audit(queue)
      end
      commit(queue)
      consumers_left = consumers_left - consumers
    end
    if consumers_left <= 0 or i == 31 then
      audited = page[i + 1]
      break
    end
  end
  call('HSET', meta_key, 'audited', audited)
end
