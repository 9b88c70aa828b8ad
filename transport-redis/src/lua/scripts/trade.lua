-- Applies a consumer's outcomes, and hands it what fits in its window.
--
-- ARGV[3]  the consumer's number
-- ARGV[4]  the window, in messages
-- ARGV[5]  the window, in bytes
-- ARGV[6]  the outcomes, in JSON: see `Settlement` in `consumer.rs`
-- Returns the id, deliveries, topic, meta and payload of each message, in one flat list.

check_session()
local consumer = find_consumer(client .. ':' .. ARGV[3]) or refuse('NOQUEUE')
local queue = get_queue(consumer.queue)
local window, window_bytes = tonumber(ARGV[4]), tonumber(ARGV[5])
local outcomes = cjson.decode(ARGV[6])

-- The id before which no message is still needed, if that is easy to tell.
local function first_needed()
  if queue.returned > 0 or queue.held > consumer.held or consumer.shuffled then
    return nil
  end
  local pack = call('LINDEX', consumer.claims, 0)
  return pack and cmsgpack.unpack(pack)[1] or queue.cursor
end

-- Trimming costs a tenth of deleting one by one, and does most of the work when acks come in order.
local function remove(ids)
  local floor = #ids > 1 and first_needed()
  -- Trimming up to a deleted entry can leave an empty node, and Redis 8.8 cannot load that again.
  floor = floor and read_entry(queue.stream, floor) and floor
  local trimmed = floor and call('XTRIM', queue.stream, 'MINID', floor) or 0
  if floor and consumer.held == 0 then
    trimmed = trimmed + call('XDEL', queue.stream, queue.cursor)
  end
  if trimmed ~= #ids then
    call_with_all('XDEL', queue.stream, ids)
  end
end

local acked = let_go(queue, consumer, outcomes.acked)
remove(acked)
queue.acked = queue.acked + #acked
release(queue, consumer, outcomes.released)
let_go(queue, consumer, outcomes.failed, function(i)
  bury(queue, outcomes.failed[i], outcomes.failures[i].reason, outcomes.failures[i].attempts)
end)
if queue.trimming_dead == 1 then
  trim_dead(queue)
  -- For another trade, in case that was not all.
  ring(consumer.id)
end

local function has_room_for_more(most)
  return consumer.held < most and consumer.bytes < window_bytes and not consumer.alone
end

-- A wider window is filled over several calls, so that none holds the server for long.
local most = math.min(window, consumer.held + 4096)
local messages, claims, count = {}, {}, 0

-- Hands over entries until the window's bytes are spent. Returns how many, and their bytes.
local function hand_over(entries, deliveries)
  local room, taken, bytes = window_bytes - consumer.bytes, 0, 0
  local messages, claims, part, item = messages, claims, 5 * count, 3 * count
  for i = 1, #entries do
    if bytes >= room then
      break
    end
    local entry = entries[i]
    local id, size, topic, meta, payload = entry[1], parts(entry)
    -- One at a time, because Lua assigns a list from its end, and a table grows best in order.
    messages[part + 1] = id
    messages[part + 2] = deliveries
    messages[part + 3] = topic
    messages[part + 4] = meta
    messages[part + 5] = payload
    claims[item + 1] = id
    claims[item + 2] = size
    claims[item + 3] = deliveries
    part, item, taken, bytes = part + 5, item + 3, i, bytes + size
  end
  count = count + taken
  consumer.held, consumer.bytes = consumer.held + taken, consumer.bytes + bytes
  queue.held, queue.held_bytes = queue.held + taken, queue.held_bytes + bytes
  return taken, bytes
end

-- Returns whether none is left.
local function take_returned()
  while has_room_for_more(most) do
    local head = first_returned(queue)
    if not head then
      return true
    end
    local deliveries = head.deliveries + 1
    if travels_alone(deliveries) and consumer.held > 0 then
      return false
    end
    spend_returned(queue, head)
    local entry = read_entry(queue.stream, head.id)
    if entry then
      consumer.alone, consumer.shuffled = travels_alone(deliveries), consumer.held > 0
      hand_over({ entry }, deliveries)
    else
      queue.dropped = queue.dropped + 1
    end
  end
end

local function take_fresh()
  while has_room_for_more(most) do
    local entries, at_end = read_after(queue, queue.cursor, most - consumer.held, window_bytes - consumer.bytes)
    local taken, bytes = hand_over(entries, 1)
    queue.cursor = taken > 0 and entries[taken][1] or queue.cursor
    spend_fresh(queue, taken, bytes)
    if at_end and taken == #entries then
      return write_off_fresh(queue, queue.fresh)
    end
  end
end

local function has_turn()
  if queue.single_active == 0 then
    return true
  end
  -- What it holds now is read from Redis.
  save_consumer(consumer)
  return active_consumer(queue) == consumer.id
end

if has_turn() and take_returned() then
  take_fresh()
end
call_with_all('RPUSH', consumer.claims, pack_claims(claims))
save_consumer(consumer)
if has_room_for_more(window) then
  queue.tickets = queue.tickets + 1
  call('ZADD', key('line', queue.name), 'NX', queue.tickets, consumer.id)
else
  call('ZREM', key('line', queue.name), consumer.id)
end
commit(queue)
return reply(messages)
