-- Describes a page of queues, each at one instant.
--
-- ARGV[3]  the revision to go on from
-- Returns the revision to go on from or 0, and for each queue its name, spec, consumers (see `admin.rs`),
-- the microseconds that its oldest message has waited, its figures by name, and the
-- reason of its last retry.

check_reader()
local now, rows = now_micros(), {}

local function describe_consumer(id)
  local consumer, since = find_consumer(id), math.huge
  for _, claim in pairs(consumer and consumer.held > 0 and all_claims(consumer) or {}) do
    for _, run in ipairs(claim.runs) do
      since = math.min(since, run[4] or since)
    end
  end
  local held_for = since < math.huge and math.max(now - 1000 * since, 0)
  return { call('HGET', key('consumer', id), 'name') or '', count_held(id), id, held_for }
end

local function describe(queue)
  local consumers = {}
  for i, id in ipairs(call('ZRANGE', key('consumers', queue.name), 0, -1)) do
    consumers[i] = describe_consumer(id)
  end
  local oldest = entry_after(queue.stream, START)
  local age = oldest and math.max(now - 1000 * string.match(oldest[1], '%d+'), 0)
  local figures = { 'ready', queue.fresh + queue.returned, 'bytes', queue_bytes(queue) }
  if queue.scheduled > 0 then
    figures[5], figures[6] = 'due_in', math.max((tonumber(queue.next_due) or 0) - now, 0)
  end
  for field, value in pairs(queue.stored) do
    if tonumber(value) and field ~= 'retry_reason' and field ~= 'owner' then
      figures[#figures + 1] = field
      figures[#figures + 1] = math.max(math.min(tonumber(queue[field]), 2 ^ 53), 0)
    end
  end
  return { queue.name, call('HGET', specs_key, queue.name) or '', consumers, age or false, figures, queue.retry_reason or '' }
end

local go_on_from = each_revised(ARGV[3], 128, function(name)
  local queue = find_queue(name)
  rows[#rows + 1] = queue and describe(queue)
end)
return read_reply({ go_on_from, rows })
