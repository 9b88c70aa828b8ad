-- What a queue does with the messages of a batch in which some have a `Timing`, or that pushes others out
-- of its lanes.

local function record_of(message)
  message.record = message.record or select(2, cut(message.pack, message.at, message.at))
  return message.record
end

local function is_repeated(queue, message, taken_ids)
  local stated = message.timing
  if stated and stated.once then
    message.id = message.id or id_of(record_of(message))
    return taken_ids[message.id] or is_duplicate(queue, message.id, stated.series)
  end
end

local function due_time(stated)
  return math.min(math.max(now + (stated.delay or 0), stated.at or 0), 2 ^ 53)
end

-- A tick is offered again when it is due, and must not push out the last one before that.
local function is_early_tick(message)
  return message.timing and message.timing.series and due_time(message.timing) > now
end

-- The first messages, as far as the queue is sure to take all that are no duplicates.
local function surely_taken(queue, messages)
  local taken, ids, bytes = {}, {}, 0
  for _, message in ipairs(messages) do
    if not is_repeated(queue, message, ids) then
      bytes = bytes + message.size
      if is_early_tick(message) or not fits_beside_held(queue, bytes, #taken) then
        break
      end
      taken[#taken + 1], ids[message.id or ''] = message, true
    end
  end
  return taken
end

-- Returns what `offer_each` does, and the duplicates. Or nothing, if making room takes another call.
function timing.offer_each(queue, target, timings)
  local messages, drops = messages_of(target), queue.overflow == 'drop-oldest'
  for _, message in ipairs(messages) do
    message.timing = timings[tostring(message.number)]
  end
  if drops and not target.fits and not make_room(open(queue), target, surely_taken(queue, messages)) then
    return
  end

  -- Messages that are ready at once are appended together, and take up their room before that.
  local pending, pending_bytes = {}, 0
  local function flush()
    append_each(queue, pending, 1)
    pending, pending_bytes = {}, 0
  end
  local function take(message)
    local stated = message.timing or {}
    local due = due_time(stated)
    if due > now then
      local origin = { ttl = stated.ttl, once = stated.once, series = stated.series }
      return schedule(queue, due, message.size, record_of(message), origin)
    elseif stated.once then
      remember(queue, message.id, now + stated.once)
    end
    if stated.ttl then
      flush()
      append_alone(queue, message.size, record_of(message), { since = now, ttl = stated.ttl })
    else
      pending[#pending + 1], pending_bytes = message, pending_bytes + message.size
    end
  end
  local function has_room_for(message)
    return queue_messages(queue) + #pending < queue.capacity
      and queue_bytes(queue) + pending_bytes + message.size <= queue.max_bytes
  end

  local full, too_large, duplicates, refusing = {}, {}, {}, target.blocked and not drops
  for _, message in ipairs(messages) do
    local stores = not refusing and has_room_for(message)
    if is_repeated(queue, message, {}) then
      duplicates[#duplicates + 1], stores = message, false
    elseif queue.overflow == 'wait' and message.size > queue.max_bytes then
      too_large[#too_large + 1] = message
    elseif not stores or target.pushed[message] then
      full[#full + 1] = message
      stores, refusing = drops and fits_beside_held(queue, message.size) and not is_early_tick(message), not drops
      if drops and not stores then
        queue.enqueued, queue.dropped = queue.enqueued + 1, queue.dropped + 1
      end
    end
    if stores then
      take(message)
      queue.enqueued = queue.enqueued + 1
      -- Afterwards, since it may have the lowest priority itself.
      if is_over_bounds(queue, #pending, pending_bytes) then
        flush()
        while is_over_bounds(queue, 0, 0) and drop_oldest(queue) do end
      end
    end
  end
  flush()
  open(queue).duplicates = queue.duplicates + #duplicates
  queue.rejected = queue.rejected + (queue.overflow == 'reject' and #full or #too_large)
  return full, too_large, duplicates
end
