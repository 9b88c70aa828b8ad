-- Reads a page of ready messages.
--
-- ARGV[3]  the queue
-- ARGV[4]  the message to start behind, as `ENTRY/POSITION`
-- ARGV[5]  the most to return
-- Returns rows, as `trade.lua` does.

check_reader()
local queue, left, bytes_left = get_queue(ARGV[3]), tonumber(ARGV[5]), BATCH_BYTES
local after, position = string.match(ARGV[4], '(.*)/(.*)')
local rows = {}

local function show(pack, first, most, deliveries)
  local last, bytes = fitting(pack, first, math.min(most, left), bytes_left)
  if last >= first then
    rows[#rows + 1] = row(pack, first, last, deliveries)
    left, bytes_left = left - (last - first + 1), bytes_left - bytes
  end
  return left > 0 and bytes_left > 0
end

if queue.lanes > 0 then
  with_lanes().peek(queue, after, position, left, show)
  return read_reply(rows)
end

-- `!` sorts just behind the space that ends a member's first word.
local from = '(' .. sortable(after, position) .. '!'
for _, member in ipairs(call('ZRANGE', key('returned', queue.name), from, '+', 'BYLEX', 'LIMIT', 0, left)) do
  local returned = parse_returned(member)
  local pack = bytes_left > 0 and read_pack(queue, returned.id)
  if pack then
    show(pack, returned.position, 1, returned.deliveries)
  end
end

local is_among_fresh = sortable(after, 0) > sortable(queue.cursor, 0)
if left > 0 and bytes_left > 0 then
  each_pack(queue.stream, is_among_fresh and after or fresh_bound(queue), function(pack)
    show(pack, math.max(first_fresh(queue, pack), pack.id == after and position + 1 or 1), left,
      pack.lifetime and tonumber(pack.lifetime.deliveries) or 0)
    return left, bytes_left
  end)
end
return read_reply(rows)
