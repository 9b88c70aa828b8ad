-- How a consumer gives up what it holds, and how it leaves.

-- Takes what the consumer holds of an entry, from `first` to `last`, out of its hands, and calls
-- `visit(position, size, deliveries)`, if given, for each. Returns how many, and the entry's total.
local function unclaim(queue, consumer, entry, first, last, visit)
  local stored = not visit and first == 1 and consumer.claims[entry] == nil and consumer.read[entry]
  if stored and string.byte(stored) == FLAT then
    local _, count, bytes, deliveries, millis = struct.unpack(FLAT_CLAIM, stored)
    if last >= count and deliveries < MAX_DELIVERIES then
      consumer.claims[entry], consumer.settled_lease = false, millis
      add_held(queue, consumer, entry, -count, -bytes)
      return count, count
    end
  end
  local claim = find_claim(consumer, entry)
  if not claim then
    return 0, 0
  end
  local kept, count, bytes = {}, 0, 0
  for _, run in ipairs(claim.runs) do
    local from, to = math.max(run[1], first), math.min(run[2], last)
    if from > to then
      kept[#kept + 1] = run
    else
      kept[#kept + 1] = run[1] < from and { run[1], from - 1, run[3], run[4], run[5] } or nil
      kept[#kept + 1] = to < run[2] and { to + 1, run[2], run[3], run[4], run[5] } or nil
      if run[3] >= MAX_DELIVERIES then
        set_field(consumer, 'suspect_delivery', 0)
      end
      count, bytes, consumer.settled_lease = count + to - from + 1, bytes + size_of(claim, from, to), run[4]
      for at = from, visit and to or 0 do
        visit(at, size_of(claim, at, at), run[3])
      end
    end
  end
  claim.runs = kept
  add_held(queue, consumer, entry, -count, -bytes)
  return count, claim.count
end

local function release(queue, consumer, entry, first, last)
  unclaim(queue, consumer, entry, first, last, function(position, size, deliveries)
    put_back(queue, entry, position, size, deliveries - 1)
    queue.released = queue.released + 1
  end)
end

local function abandon(queue, consumer, entry, first, last)
  unclaim(queue, consumer, entry, first, last, function(position, size, deliveries)
    if deliveries < (queue.delivery_limit > 0 and queue.delivery_limit or MAX_DELIVERIES) then
      put_back(queue, entry, position, size, deliveries)
    elseif queue.delivery_limit > 0 then
      add_dead_letter(queue, entry, position, EXHAUSTED_REASON, deliveries)
    else
      add_dead_letter(queue, entry, position, ABANDONED_REASON, ABANDONED_ATTEMPTS)
      note('abandoned', queue, 0, queue.last_dead)
    end
  end)
end

local function forget_consumer(queue, id)
  queue.has_other_consumers = true
  call('UNLINK', key('consumer', id), key('held', id))
  call('ZREM', key('consumers', queue.name), id)
  call('ZREM', key('line', queue.name), id)
  call('SREM', key('owned', (client_of(id))), 'consumer:' .. id)
end

-- Removes a consumer, which abandons what it holds. Returns how many messages that was, and its queue.
local function detach(id)
  local consumer = find_consumer(id)
  local queue = consumer and find_queue(consumer.queue)
  if not queue then
    call('UNLINK', key('consumer', id), key('held', id))
    call('SREM', key('owned', (client_of(id))), 'consumer:' .. id)
    return 0
  end
  local held, entries, keys = consumer.held, {}, {}
  for entry in pairs(all_claims(consumer)) do
    entries[#entries + 1], keys[entry] = entry, queue.delivery_limit > 0 and sortable(entry, 0)
  end
  -- Only with a limit can several become dead letters at once, and those keep their order.
  if queue.delivery_limit > 0 then
    table.sort(entries, function(a, b) return keys[a] < keys[b] end)
  end
  for _, entry in ipairs(entries) do
    abandon(queue, consumer, entry, 1, PACK_MESSAGES)
  end
  forget_consumer(queue, id)
  commit(queue)
  return held, queue
end
