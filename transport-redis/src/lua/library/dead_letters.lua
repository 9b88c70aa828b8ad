-- A queue's dead letters: a stream whose ids are `NUMBER-0`, and whose packs have one message each.

-- What a dead letter counts for in the byte limit.
local function letter_size(letter)
  return size_of(open_pack(letter), 1, 1) + #(letter[2][6] or '')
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
  local max_bytes = queue.dead_max_bytes > 0 and queue.dead_max_bytes or queue.max_bytes
  while queue.dead > 1 and (queue.dead > queue.dead_capacity or queue.dead_bytes > max_bytes) do
    if queue.dead_dropped > dropped and not may_drop_more() then
      queue.trimming_dead = 1
      return
    end
    remove_letter(queue, entry_after(letters, START))
    queue.dead_dropped = queue.dead_dropped + 1
  end
end

-- Moves a message that nobody holds any more to the dead letters.
local function add_dead_letter(queue, id, position, reason, attempts)
  local pack = read_pack(queue, id)
  if not pack then
    queue.dropped = queue.dropped + 1
    return
  end
  local letters, size = key('dead', queue.name), size_of(pack, position, position)
  local index, text = cut(pack, position, position)
  queue.last_dead = queue.last_dead + 1
  local ttl = pack.lifetime and pack.lifetime.ttl
  call('XADD', letters, digits(queue.last_dead) .. '-0', 'index', index, 'messages', text,
    'reason', reason, 'attempts', attempts, 'time', digits(now_micros()), unpack(ttl and { 'ttl', digits(ttl) } or {}))
  remove(queue, id, 1, pack.count)
  queue.dead_lettered = queue.dead_lettered + 1

  queue.dead_bytes = (call('XLEN', letters) > 1 and queue.dead_bytes or 0) + size + #reason
  trim_dead(queue)
end
