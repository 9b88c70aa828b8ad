-- When a queue with a rate may hand out its next message, as in core's `pacing.rs`. Its `interval` and
-- `next_turn` are in microseconds.
--
-- A consumer that the rate holds up leaves the line, and is told when to trade again. Those times are an
-- interval apart, up to the one that is `reserved`, so that consumers take turns and few calls are in vain.

local SHORTEST_STEP_MICROS = 2000
-- Those before it may have died.
local LONGEST_DELAY_MICROS = 1000000

local function turn(queue, now)
  open(queue)
  local next_turn, interval = queue.next_turn, queue.interval
  if next_turn + RATE_TOLERANCE_MICROS < now or next_turn > now + interval + RATE_TOLERANCE_MICROS then
    return now - math.floor(RATE_TOLERANCE_MICROS / interval) * interval
  end
  return next_turn
end

function lanes.allowance(queue, now)
  return math.max(math.floor((now - turn(queue, now)) / queue.interval) + 1, 0)
end

function lanes.spend(queue, now, messages)
  queue.next_turn = turn(queue, now) + messages * queue.interval
end

-- Returns the microseconds after which the consumer is to trade.
function lanes.reserve_turn(queue, now, consumer)
  local record = key('consumer', consumer.id)
  local own = tonumber(call('HGET', record, 'turn')) or 0
  if own <= now or own > queue.reserved then
    own = math.ceil(math.max(queue.next_turn, queue.reserved + math.max(queue.interval, SHORTEST_STEP_MICROS)))
    queue.reserved = own
    call('HSET', record, 'turn', digits(own))
  end
  return math.ceil(math.max(math.min(own, queue.next_turn + LONGEST_DELAY_MICROS) - now, 0))
end

function lanes.change_rate(queue, interval_before)
  open(queue)
  queue.next_turn, queue.reserved = interval_before > 0 and queue.next_turn - interval_before + queue.interval or 0, 0
end
