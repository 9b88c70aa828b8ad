-- Reads a page of ready messages.
--
-- ARGV[3]  the queue
-- ARGV[4]  the id to start behind
-- ARGV[5]  the most to return
-- Returns what `trade.lua` does.

check_session()
local queue, after, left = get_queue(ARGV[3]), ARGV[4], tonumber(ARGV[5])
local messages, bytes_left = {}, BATCH_BYTES

local function show(entry, deliveries)
  if entry and bytes_left > 0 then
    local size, topic, meta, payload = parts(entry)
    for _, part in ipairs({ entry[1], deliveries, topic, meta, payload }) do
      messages[#messages + 1] = part
    end
    left, bytes_left = left - 1, bytes_left - size
  end
end

-- `!` sorts just behind the space that ends a member's first word.
local from = '(' .. sortable(after) .. '!'
for _, member in ipairs(call('ZRANGE', key('returned', queue.name), from, '+', 'BYLEX', 'LIMIT', 0, left)) do
  local returned = parse_returned(member)
  show(bytes_left > 0 and read_entry(queue.stream, returned.id), returned.deliveries)
end

after = precedes(after, queue.cursor) and queue.cursor or after
while left > 0 and bytes_left > 0 do
  local entries, at_end = read_after(queue, after, left, bytes_left)
  for _, entry in ipairs(entries) do
    show(entry, 0)
    after = entry[1]
  end
  if at_end then
    break
  end
end
return reply(messages)
