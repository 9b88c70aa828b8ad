-- Describes a page of queues, each at one instant.
--
-- ARGV[3]  the revision to go on from
-- ARGV[4]  a queue, to describe only that
-- Returns the revision to go on from or 0, and for each queue its name, spec, consumers (see `admin.rs`),
-- the microseconds that its oldest message has waited, its figures by name, and the
-- reason of its last retry.

check_reader()
local now, rows = now_micros(), {}

-- As `Consumer::stats`.
local function describe_consumer(queue, id)
  local consumer, since, order, oldest = find_consumer(id), math.huge, 0
  for entry, claim in pairs(consumer and consumer.held > 0 and all_claims(consumer) or {}) do
    for _, run in ipairs(claim.runs) do
      if run[4] and (run[4] < since or run[4] == since and (run[5] or 0) < order) then
        since, order, oldest = run[4], run[5] or 0, entry
      end
    end
  end
  local name, settled_at, settled_lease = unpack(call('HMGET', key('consumer', id), 'name', 'settled_at', 'settled_lease'))
  if not oldest then
    return { name or '', count_held(id), id, false, false, false }
  end
  local stalled_for = math.max(now - 1000 * math.max(since, tonumber(settled_at) or 0), 1000 * ((tonumber(settled_lease) or 0) - since), 0)
  local partition = queue.partitions > 0 and with_lanes().lane_of_entry(queue, oldest)
  return { name or '', count_held(id), id, math.max(now - 1000 * since, 0), stalled_for, partition }
end

local function describe(queue)
  local consumers = {}
  for i, id in ipairs(call('ZRANGE', key('consumers', queue.name), 0, -1)) do
    consumers[i] = describe_consumer(queue, id)
  end
  local oldest = entry_after(queue.stream, START)
  local age = oldest and math.max(now - 1000 * string.match(oldest[1], '%d+'), 0)
  local figures = { 'ready', queue.fresh + queue.returned, 'bytes', queue_bytes(queue) }
  if queue.scheduled > 0 then
    figures[5], figures[6] = 'due_in', math.max((tonumber(queue.next_due) or 0) - now, 0)
  end
  if queue.partitions > 0 and queue.returned > 0 then
    local at = #figures
    figures[at + 1], figures[at + 3] = 'largest_partition', 'largest_partition_ready'
    figures[at + 2], figures[at + 4] = with_lanes().largest(queue)
  end
  for field, value in pairs(queue.stored) do
    if tonumber(value) and field ~= 'retry_reason' and field ~= 'owner' then
      figures[#figures + 1] = field
      figures[#figures + 1] = math.max(math.min(tonumber(queue[field]), 2 ^ 53), 0)
    end
  end
  return { queue.name, call('HGET', specs_key, queue.name) or '', consumers, age or false, figures, queue.retry_reason or '' }
end

if ARGV[4] then
  return read_reply({ 0, { describe(get_queue(ARGV[4])) } })
end
local go_on_from = each_revised(ARGV[3], 128, function(name)
  local queue = find_queue(name)
  rows[#rows + 1] = queue and describe(queue)
end)
return read_reply({ go_on_from, rows })
