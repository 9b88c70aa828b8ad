-- Applies a consumer's outcomes, and hands it what fits in its window.
--
-- ARGV[3]  the consumer's number
-- ARGV[4]  the window, in messages
-- ARGV[5]  the window, in bytes
-- ARGV[6]  the outcomes, in JSON: see `Run` in `consumer.rs`
-- ARGV[7]  1 if any of them defers
-- Returns rows of messages (see `Row` in `entry.rs`), and the microseconds after which to trade again
-- even if nothing wakes it.

check_session()
local consumer = find_consumer(client .. ':' .. ARGV[3]) or refuse('NOQUEUE')
local queue = get_queue(consumer.queue)
local window, window_bytes = tonumber(ARGV[4]), tonumber(ARGV[5])
if ARGV[7] == '1' then
  with_timing().upgrade()
end

for _, run in ipairs(cjson.decode(ARGV[6])) do
  local entry, first, last, verdict = unpack(run)
  if verdict == 'ack' then
    local count, total = unclaim(queue, consumer, entry, first, last)
    if count > 0 then
      remove(queue, entry, count, total)
      queue.acked = queue.acked + count
    end
  elseif verdict == 'abandon' then
    abandon(queue, consumer, entry, first, last)
  elseif type(verdict) == 'table' and verdict.dead_letter then
    unclaim(queue, consumer, entry, first, last, function(position)
      add_dead_letter(queue, entry, position, verdict.dead_letter.reason, verdict.dead_letter.attempts)
    end)
  elseif type(verdict) == 'table' and (verdict.defer or verdict.expire) then
    unclaim(queue, consumer, entry, first, last, function(position, _, deliveries)
      with_timing().settle(queue, entry, position, deliveries, verdict)
    end)
  else
    release(queue, consumer, entry, first, last)
  end
end
if queue.trimming_dead == 1 then
  trim_dead(queue)
  -- For another trade, in case that was not all.
  notify(consumer.id)
end

if is_timed(queue) then
  with_timing().advance(queue)
end

local function has_room_for_more(most)
  return consumer.held < most and consumer.bytes < window_bytes and not consumer.alone
end

-- A wider window is filled over several calls, so that none holds the server for long.
local most = math.min(window, consumer.held + 4096)
local rows = {}

local function hand_out(pack, first, last, bytes, deliveries)
  hold(queue, consumer, pack, first, last, bytes, deliveries)
  consumer.alone = is_delivered_alone(deliveries)
  local history = (pack.lifetime or queue.ttl > 0) and with_timing().history(queue, pack)
  rows[#rows + 1] = row(pack, first, last, deliveries, history)
end

-- Returns whether there is room for fresh messages after them.
local function take_returned()
  while has_room_for_more(most) do
    local head = first_returned(queue)
    if not head then
      return true
    end
    local deliveries = head.deliveries + 1
    if is_delivered_alone(deliveries) and consumer.held > 0 then
      return false
    end
    remove_returned(queue, head)
    local pack = read_pack(queue, head.id)
    if pack then
      hand_out(pack, head.position, head.position, head.size, deliveries)
    else
      queue.dropped = queue.dropped + 1
    end
  end
end

local function take_fresh(pack)
  local first = first_fresh(queue, pack)
  local last, bytes = fitting(pack, first, most - consumer.held, window_bytes - consumer.bytes)
  take_through(queue, pack, last, bytes)
  local earlier = pack.lifetime and tonumber(pack.lifetime.deliveries)
  if not earlier then
    hand_out(pack, first, last, bytes, 1)
  else
    -- It may have to travel alone, which is the business of the returned ones.
    put_back(queue, pack.id, first, bytes, earlier)
    if not take_returned() then
      return 0, 0
    end
  end
  return most - consumer.held, window_bytes - consumer.bytes
end

local function has_turn()
  if queue.single_active == 0 then
    return true
  end
  -- What it holds now is read from Redis.
  save_consumer(consumer)
  return active_consumer(queue) == consumer.id
end

if has_turn() and take_returned() and each_pack(queue.stream, fresh_bound(queue), take_fresh) then
  drop_missing_fresh(queue, queue.fresh)
end
save_consumer(consumer)
local trade_in = false
if has_room_for_more(window) then
  queue.tickets = queue.tickets + 1
  call('ZADD', key('line', queue.name), 'NX', queue.tickets, consumer.id)
  trade_in = is_timed(queue) and with_timing().appoint_timekeeper(queue, consumer) or false
else
  call('ZREM', key('line', queue.name), consumer.id)
end
commit(queue)
return reply({ rows, trade_in })
