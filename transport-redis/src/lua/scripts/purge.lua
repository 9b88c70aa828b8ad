-- Removes a queue's ready and scheduled messages.
--
-- ARGV[3]  the queue
-- Returns how many there were.

check_session()
local queue = get_queue(ARGV[3])

local held, entries = {}, {}
for _, id in ipairs(call('ZRANGE', key('consumers', queue.name), 0, -1)) do
  local consumer = find_consumer(id)
  for entry, claim in pairs(consumer and all_claims(consumer) or {}) do
    entries[#entries + 1] = not held[entry] and read_entry(queue.stream, entry) or nil
    for _, run in ipairs(claim.runs) do
      held[entry] = (held[entry] or 0) + run[2] - run[1] + 1
    end
  end
end
for _, entry in ipairs(entries) do
  entry.place = sortable(entry[1], 0)
end
table.sort(entries, function(a, b) return a.place < b.place end)

-- A stream cannot be cut from its tail, and the held entries are few, so they move to a new one.
call('UNLINK', queue.stream, key('returned', queue.name), key('spent', queue.name))
forget_indexes(queue)
queue.cursor, queue.taken, queue.sparse = START, 0, 0
for _, entry in ipairs(entries) do
  queue.cursor = call('XADD', queue.stream, entry[1], unpack(entry[2]))
  local total = open_pack(entry).count
  if total > held[entry[1]] then
    remove(queue, entry[1], total - held[entry[1]], total)
  end
end

queue.cursor = queue.lanes > 0 and START or queue.cursor

local purged = queue.fresh + queue.returned + queue.scheduled
if format == LATEST_FORMAT then
  with_timing().purge(queue, entries)
end
queue.purged = queue.purged + purged
queue.fresh, queue.fresh_bytes, queue.returned, queue.returned_bytes = 0, 0, 0, 0
commit(queue)
return reply(purged)
