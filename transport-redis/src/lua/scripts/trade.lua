-- Applies a consumer's outcomes, and hands it what fits in its window.
--
-- ARGV[3]  the consumer's number
-- ARGV[4]  the window, in messages
-- ARGV[5]  the window, in bytes
-- ARGV[6]  the outcomes, in JSON: see `Run` in `outcomes.rs`
-- ARGV[7]  1 if any of them defers
-- ARGV[8]  the window's `idle`
-- ARGV[9]  the number of the last handout that it takes: see `handing.lua`
-- ARGV[10] the bytes that it may hold, for a handout to bring its messages along
-- Returns rows of messages (see `Row` in `entry.rs`; one without text is left to the caller to read), the microseconds after which to trade again
-- even if nothing wakes it, and the terms: 'paused', 'evicted' or nothing, any `partition_by`, and how many
-- partitions are its own. Last comes the number of handouts that it has had.

check_session()
local consumer = find_consumer(client .. ':' .. ARGV[3])
if not consumer then
  return is_evicted(client .. ':' .. ARGV[3]) and reply({ {}, false, 'evicted', false, 0, 0 }) or refuse('NOQUEUE')
end
local queue = get_queue(consumer.queue)
local window, window_bytes = tonumber(ARGV[4]), tonumber(ARGV[5])
if ARGV[7] == '1' then
  with_timing().upgrade()
end

local outcomes, leaves_to_others = cjson.decode(ARGV[6]), false
read_claims(consumer, outcomes)
for _, run in ipairs(outcomes) do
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
    leaves_to_others = leaves_to_others or verdict.defer and verdict.defer.undecodable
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

set_field(consumer, 'idle', consumer.cleared and tonumber(ARGV[8]) or 0)
if consumer.suspects > 0 and consumer.held <= consumer.idle and consumer.suspect_delivery < MAX_DELIVERIES then
  set_field(consumer, 'cleared', consumer.cleared and consumer.cleared + consumer.suspects)
  set_field(consumer, 'suspects', 0, 'alone')
end

local now, held_before = now_micros(), consumer.held
local allowance = queue.interval > 0 and with_lanes().allowance(queue, now) or math.huge
-- A wider window is filled over several calls, so that none holds the server for long.
local MOST_AT_ONCE, MOST_ROWS = 32768, 4096
local most = math.min(window, consumer.held + math.min(MOST_AT_ONCE, allowance))
local rows = {}

local function has_room(messages)
  return consumer.held < messages and consumer.bytes < window_bytes
end

local function may_take_more()
  return has_room(most) and #rows < MOST_ROWS
end

local function is_suspect(delivery)
  return delivery >= ALONE_FROM_DELIVERY and queue.delivery_limit == 0
end

-- As `Consumer::room_for`, but for the delivery to come.
local function room_for(delivery)
  if not may_take_more() then
    return 0
  elseif consumer.suspects == 0 and not is_suspect(delivery) then
    return most - consumer.held
  elseif consumer.suspects == 0 and consumer.held > consumer.idle or consumer.suspects > 0 and delivery ~= consumer.suspect_delivery then
    return 0
  end
  local together = consumer.cleared and SUSPECTS_TOGETHER[delivery - ALONE_FROM_DELIVERY + 1]
  return math.min(most - consumer.held, (together and math.min(together, consumer.cleared + 1) or 1) - consumer.suspects)
end

local function hand_out(pack, first, last, bytes, deliveries)
  local order = queue.partitions > 0 and now % 1000 * MOST_ROWS + #rows or nil
  hold(queue, consumer, pack, first, last, bytes, deliveries, math.floor(now / 1000), order)
  if is_suspect(deliveries) then
    set_field(consumer, 'suspects', consumer.suspects + last - first + 1, 'alone')
    set_field(consumer, 'suspect_delivery', deliveries)
  end
  local history = (pack.lifetime or queue.ttl > 0) and with_timing().history(queue, pack)
  rows[#rows + 1] = row(pack, first, last, deliveries, history)
end

-- Returns whether there is room for fresh messages after them.
local function take_returned()
  while may_take_more() do
    local head = first_returned(queue)
    if not head then
      return true
    elseif room_for(head.deliveries + 1) == 0 then
      return false
    end
    remove_returned(queue, head)
    local pack = read_pack(queue, head.id)
    if pack then
      hand_out(pack, head.position, head.position, head.size, head.deliveries + 1)
    else
      queue.dropped = queue.dropped + 1
    end
  end
end

local function take_fresh(pack)
  local first, earlier = first_fresh(queue, pack), pack.lifetime and tonumber(pack.lifetime.deliveries)
  if not earlier and consumer.suspects > 0 then
    return 0, 0
  end
  local last, bytes = fitting(pack, first, most - consumer.held, window_bytes - consumer.bytes)
  take_through(queue, pack, last, bytes)
  if not earlier then
    hand_out(pack, first, last, bytes, 1)
  else
    -- It may be a suspect, which is the business of the returned ones.
    put_back(queue, pack.id, first, bytes, earlier)
    if not take_returned() then
      return 0, 0
    end
  end
  return may_take_more() and most - consumer.held or 0, window_bytes - consumer.bytes
end

-- See `lanes.serve`.
local function take_run(run, messages, bytes)
  messages = math.min(messages, room_for(run.deliveries + 1), run.last - run.position + 1)
  local pack = messages > 0 and read_pack(queue, run.id)
  if pack then
    local last, size, room = run.last, run.run_size, math.min(bytes, window_bytes - consumer.bytes)
    if messages <= last - run.position or size > room then
      last, size = fitting(pack, run.position, messages, room)
    end
    hand_out(pack, run.position, last, size, run.deliveries + 1)
    return last, size
  elseif messages > 0 and not may_drop_more() then
    -- For another trade.
    notify(consumer.id)
  elseif messages > 0 then
    queue.dropped = queue.dropped + run.last - run.position + 1
    return run.last, run.run_size
  end
end

local function has_turn()
  if queue.paused == 1 or queue.single_active == 0 then
    return queue.paused == 0
  end
  -- What it holds now is read from Redis.
  save_consumer(consumer)
  return active_consumer(queue) == consumer.id
end

local is_served = has_turn()
if is_served and queue.lanes > 0 then
  local next_partition = queue.returned > 0 and may_take_more() and with_lanes().serve(queue, consumer, window, window_bytes, take_run)
  set_field(consumer, 'next_partition', next_partition or consumer.next_partition)
elseif is_served and take_returned() and (is_timed(queue) or each_indexed(queue, take_fresh))
  and each_pack(queue.stream, fresh_bound(queue), take_fresh) then
  drop_missing_fresh(queue, queue.fresh)
end
save_consumer(consumer, 'handout_limits', table.concat({ ARGV[4], ARGV[5], ARGV[9], ARGV[10] }, ' '))
local taken, trade_in = consumer.held - held_before, false
if queue.interval > 0 and taken > 0 then
  with_lanes().spend(queue, now, taken)
end
local wants_more = has_room(window) and consumer.suspects == 0
if wants_more and is_served and taken == allowance and queue.fresh + queue.returned > 0 then
  trade_in, wants_more = with_lanes().reserve_turn(queue, now, consumer, taken), false
end
if leaves_to_others then
  with_timing().step_back(queue, consumer)
end
if wants_more then
  queue.tickets = queue.tickets + 1
  call('ZADD', key('line', queue.name), 'NX', queue.tickets, consumer.id)
  trade_in = is_timed(queue) and not leaves_to_others and with_timing().appoint_timekeeper(queue, consumer) or false
  -- Nothing else would say that its partitions have more.
  trade_in = queue.partitions > 0 and not may_take_more() and queue.returned > 0 and is_served and 0 or trade_in
else
  call('ZREM', key('line', queue.name), consumer.id)
end
commit(queue)
local own = queue.partitions > 0 and select(3, with_lanes().partitions_of(queue, consumer)) or 0
return reply({ rows, trade_in, queue.paused == 1 and 'paused', queue.partitions > 0 and queue.partition_by, own, consumer.handouts })
