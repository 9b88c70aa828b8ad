-- When a queue with a rate may hand out its next message, as in core's `pacing.rs`. Its `interval` and
-- `next_turn` are in microseconds.
--
-- A consumer that the rate holds up leaves the line, and is told when to trade again. Those times are an
-- interval apart, up to the one that is `reserved`, so that consumers take turns and few calls are in vain.

local SHORTEST_STEP_MICROS, ROUNDING_MICROS = 2000, 20
-- Those before it may have died.
local LONGEST_DELAY_MICROS = 1000000

local function turn(queue, now)
  open(queue)
  local next_turn, interval = queue.next_turn, queue.interval
  local has_stepped_back = next_turn > now + interval + RATE_TOLERANCE_MICROS
  if has_stepped_back then
    queue.reserved = 0
  end
  if has_stepped_back or next_turn + RATE_TOLERANCE_MICROS < now then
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
function lanes.reserve_turn(queue, now, consumer, taken)
  local record, next_turn, interval = key('consumer', consumer.id), queue.next_turn, queue.interval
  local own = tonumber(call('HGET', record, 'turn')) or 0
  if taken == 0 and own <= now and own > next_turn - interval + ROUNDING_MICROS then
    -- Nobody has had its turn: a latecomer has put all turns off.
    own = math.ceil(next_turn)
  elseif own <= now or own > queue.reserved then
    local ahead = queue.reserved + math.max(interval, SHORTEST_STEP_MICROS) - next_turn - ROUNDING_MICROS
    own = math.ceil(next_turn + math.max(math.ceil(ahead / interval), 0) * interval)
  end
  queue.reserved = math.max(queue.reserved, own)
  call('HSET', record, 'turn', digits(own))
  return math.ceil(math.max(math.min(own, next_turn + LONGEST_DELAY_MICROS) - now, 0))
end

function lanes.change_rate(queue, interval_before)
  open(queue)
  queue.next_turn = interval_before > 0 and math.max(queue.next_turn - interval_before, 0) + queue.interval or 0
  queue.reserved = 0
end
