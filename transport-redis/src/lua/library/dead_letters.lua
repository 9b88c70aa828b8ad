-- A queue's dead letters: a stream whose ids are `NUMBER-0`.

-- What a dead letter counts for in the byte limit.
local function letter_size(letter)
  return parts(letter) + #letter[2][8]
end

local function remove_letter(queue, letter)
  call('XDEL', key('dead', queue.name), letter[1])
  queue.dead, queue.dead_bytes = queue.dead - 1, math.max(queue.dead_bytes - letter_size(letter), 0)
end

-- Drops the oldest letters that are over the limits. If they are too many for one call, it sets
-- `trimming_dead`, and the queue's trades go on with it.
local function trim_dead(queue)
  local letters, dropped = key('dead', queue.name), queue.dead_dropped
  -- Counted anew, in case some were deleted by hand.
  queue.dead, queue.trimming_dead = call('XLEN', letters), 0
  while queue.dead > 1 and (queue.dead > queue.dead_capacity or queue.dead_bytes > queue.max_bytes) do
    if queue.dead_dropped > dropped and not may_drop_more() then
      queue.trimming_dead = 1
      return
    end
    remove_letter(queue, entry_after(letters, START))
    queue.dead_dropped = queue.dead_dropped + 1
  end
end

-- Moves an entry that nobody holds any more to the dead letters.
local function bury(queue, id, reason, attempts)
  local entry = read_entry(queue.stream, id)
  if not entry then
    queue.dropped = queue.dropped + 1
    return
  end
  local size, topic, meta, payload = parts(entry)
  local letters = key('dead', queue.name)
  queue.last_dead = queue.last_dead + 1
  call('XADD', letters, digits(queue.last_dead) .. '-0', 'topic', topic, 'meta', meta,
    'payload', payload, 'reason', reason, 'attempts', attempts, 'time', digits(now_micros()))
  call('XDEL', queue.stream, id)
  queue.dead_lettered = queue.dead_lettered + 1

  queue.dead_bytes = (call('XLEN', letters) > 1 and queue.dead_bytes or 0) + size + #reason
  trim_dead(queue)
end
