-- Which consumer gets which lane, as in core's `queue/serving.rs`.
--
-- The queue's field `holders` is a MessagePack map. For each partition of which anything is held, it has
-- the holder's ticket, and the messages and bytes.

-- Runs are read so many at a time. Of a long backlog, most would be beyond their partition's share.
local SHORT_PAGE, LONG_PAGE = 8, 64
local READ_AHEAD_BYTES = 2 ^ 20

local function holders(queue)
  local changes = open(queue)
  changes.holders = changes.holders or queue.holders ~= '' and cmsgpack.unpack(queue.holders) or {}
  return changes.holders
end

local function consumers_of(queue)
  local changes = open(queue)
  changes.consumers = changes.consumers or call('ZRANGE', key('consumers', queue.name), 0, -1)
  return changes.consumers
end

function lanes.add_held(queue, consumer, id, count, bytes)
  local all, lane = holders(queue), serial_of(id) % LANES % queue.lanes
  local held = all[lane] or { consumer.ticket, 0, 0 }
  held[2], held[3] = held[2] + count, held[3] + bytes
  all[lane], queue.changes.lanes[lane] = held[2] > 0 and held or nil, true
end

-- Reads with one command the entries that came since the last time, all of which a consumer is to take.
local function read_ahead(queue)
  local entries = call('XRANGE', queue.stream, '(' .. queue.last_read, '+', 'COUNT', math.min(queue.runs, 4 * LONG_PAGE))
  queue.read_ahead = {}
  for _, entry in ipairs(entries) do
    queue.read_ahead[entry[1]] = entry
  end
end

-- The consumer's first partition, the step to its next, and how many it has.
local function partitions_of(queue, consumer)
  local rank, step = 0, 1
  for place, id in ipairs(consumers_of(queue)) do
    rank, step = id == consumer.id and place - 1 or rank, place
  end
  return rank, step, math.max(math.ceil((queue.lanes - rank) / step), 0)
end
lanes.partitions_of = partitions_of

-- Offers the consumer the runs that are its own, in turn. `offer(run, messages, bytes)` takes the start of
-- one within those bounds, and returns the last position that it took and their bytes, or nothing to stop.
-- Returns the partition whose turn is next.
function lanes.serve(queue, consumer, window, window_bytes, offer)
  local set, rank, step, share, share_bytes, held = flush(queue), 0, 1, math.huge, math.huge, {}
  if queue.partitions > 0 then
    local own
    rank, step, own = partitions_of(queue, consumer)
    share, share_bytes = math.ceil(window / math.max(own, 1)), math.ceil(window_bytes / math.max(own, 1))
    held = holders(queue)
  end
  local is_short = step == 1 and queue.returned <= window
  if is_short and queue.runs > SHORT_PAGE and queue.returned_bytes + queue.held_bytes < READ_AHEAD_BYTES then
    read_ahead(queue)
  end
  local first = queue.partitions > 0 and consumer.next_partition or 0
  local following = first
  local function share_left(lane)
    local out = held[lane]
    if lane % step ~= rank or out and (out[1] ~= consumer.ticket or out[2] >= share or out[3] >= share_bytes) then
      return nil
    end
    return share - (out and out[2] or 0), share_bytes - (out and out[3] or 0)
  end
  local function first_open(lane)
    lane = lane + (rank - lane) % step
    while lane < queue.lanes and not share_left(lane) do
      lane = lane + step
    end
    return '[' .. lane_bound(math.min(lane, queue.lanes))
  end
  -- Returns whether it may go on to other lanes.
  local function serve_between(start, behind)
    local from, to = first_open(start), '(' .. lane_bound(behind)
    local size = is_short and LONG_PAGE or SHORT_PAGE
    repeat
      local page, run = call('ZRANGE', set, from, to, 'BYLEX', 'LIMIT', 0, size)
      for _, member in ipairs(page) do
        run = open_run(member)
        local messages, bytes = share_left(run.lane)
        if messages then
          local last, taken_bytes = offer(run, messages, bytes)
          if last then
            take(queue, run, last, taken_bytes)
            following = run.lane + 1
          end
          if not last or last < run.last and share_left(run.lane) then
            return false
          end
        end
      end
      from = run and (share_left(run.lane) and '(' .. run.member or first_open(run.lane + 1))
    until #page < size
    return true
  end
  if serve_between(first, queue.lanes) and first > 0 then
    serve_between(0, first)
  end
  queue.changes.served = consumer.id
  if queue.returned == 0 then
    queue.last_read = digits(queue.last_millis) .. '-' .. digits(queue.last_entry * LANES + LANES - 1)
  end
  return queue.partitions > 0 and following
end

-- Wakes those who wait for a partition that has changed. Returns whether one heard.
function lanes.wake(queue)
  local changes, has_heard, owners = open(queue), false, {}
  if not next(changes.lanes) then
    return false
  end
  local consumers = consumers_of(queue)
  for lane in pairs(#consumers > 0 and changes.lanes or {}) do
    owners[consumers[lane % #consumers + 1]] = true
  end
  for _, id in ipairs(consumers) do
    if owners[id] and id ~= changes.served and call('ZREM', key('line', queue.name), id) == 1 then
      has_heard = notify(id) or has_heard
    end
  end
  return has_heard
end
