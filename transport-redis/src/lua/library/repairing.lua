-- Finding and mending a queue that has lost a key, to eviction or by hand.

-- Ends the queue's subscriptions, and makes all that is left in its stream fresh again.
local function rebuild(queue)
  local before, name = depth(queue), queue.name
  remove_consumers(queue)
  call('UNLINK', key('returned', name), key('spent', name))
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
    elseif #line == 0 and queue.fresh + queue.returned > 0 then
      -- It may have lost its place in the line.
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
      -- With lanes, each member stands for a run.
      local members, most_each = call('ZCARD', key('returned', queue.name)), queue.lanes > 0 and PACK_MESSAGES or 1
      if held ~= queue.held or members > queue.returned or members * most_each < queue.returned then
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
