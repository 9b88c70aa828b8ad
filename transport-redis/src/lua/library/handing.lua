-- Hands new messages to a waiting consumer in the call that stores them.
--
-- That spares a trade, in which Lua would hash every byte again. The consumer is told on its client's
-- channel which entries it now holds, and reads them itself unless they are small enough to come along.
-- See `handout.rs`.

-- What a client hears must stay short, since its heartbeats are answered behind it.
local MOST_ENTRIES = 64

-- The consumer that gets a queue's next messages, if it takes handouts and no rule comes in between.
-- Also returns whether others wait behind it. Call it before those messages are stored.
local function find_waiting_consumer(queue)
  if queue.fresh + queue.returned + queue.taken + queue.lanes + queue.interval + queue.paused > 0
    or splits_packs(queue) or is_timed(queue) then
    return
  end
  local line = call('ZRANGE', key('line', queue.name), 0, 1)
  local consumer = line[1] and find_consumer(line[1])
  if consumer and consumer.handout_limits and consumer.suspects == 0
    and (queue.single_active == 0 or active_consumer(queue) == consumer.id)
    -- Someone may have added an entry by hand.
    and not (queue.entries > 0 and entry_after(queue.stream, queue.cursor)) then
    return consumer, line[2]
  end
end

-- Gives it what fits in its window of `packs`, which are all that is fresh.
local function hand_over(queue, consumer, others_wait, packs)
  local owner, number = client_of(consumer.id)
  local window, window_bytes, last_handout, inline_bytes = string.match(consumer.handout_limits, '(%d+) (%d+) (%d+) (%d+)')
  if consumer.handouts >= (tonumber(last_handout) or 0) then
    return
  end
  local room, room_bytes = window - consumer.held, window_bytes - consumer.bytes
  local words, shares = { number, 0, consumer.handouts + 1 }, {}
  for i, pack in ipairs(packs) do
    if room <= 0 or room_bytes <= 0 or i > MOST_ENTRIES then
      break
    end
    local last, bytes = fitting(pack, 1, room, room_bytes)
    words[2 * i + 2], words[2 * i + 3], shares[i] = pack.id, last, { last, bytes }
    room, room_bytes = room - last, room_bytes - bytes
  end
  if not shares[1] then
    return
  end
  -- Like its steps, this count tells the client if Redis has lost writes.
  words[2] = digits(call('HINCRBY', key('client', owner), 'handouts', 1))
  local text = table.concat(words, ' ')
  if #shares == 1 and consumer.bytes + #packs[1].text <= tonumber(inline_bytes) then
    text = text .. '\n' .. table.concat({ cut(packs[1], 1, shares[1][1]) })
  end
  local listeners = redis.pcall('SPUBLISH', key('wake', owner), text)
  if type(listeners) ~= 'number' or listeners == 0 then
    call('HINCRBY', key('client', owner), 'handouts', -1)
    return
  end
  local now = now_millis()
  for i, share in ipairs(shares) do
    move_cursor(queue, packs[i], share[1], share[2])
    hold(queue, consumer, packs[i], 1, share[1], share[2], 1, now)
  end
  save_consumer(consumer, 'handouts', words[3])
  if room <= 0 or room_bytes <= 0 then
    call('ZREM', key('line', queue.name), consumer.id)
  elseif others_wait then
    queue.tickets = queue.tickets + 1
    call('ZADD', key('line', queue.name), queue.tickets, consumer.id)
  end
end
