-- A queue and its ready messages.
--
-- Every message is an entry of the queue's stream, and is in one of three states:
--   fresh     behind the cursor; never handed out
--   held      in one consumer's `held` list
--   returned  in the `returned` set; handed out again before any fresh one

local START = '0-0'
local NUMBERS = {
  'capacity', 'max_bytes', 'dead_capacity', 'single_active', 'unbound_at',
  'fresh', 'fresh_bytes', 'returned', 'returned_bytes', 'held', 'held_bytes',
  'dead', 'dead_bytes', 'last_dead', 'trimming_dead', 'largest', 'tickets',
  'enqueued', 'redriven', 'acked', 'dead_lettered', 'dropped', 'purged', 'rejected', 'dead_dropped',
}
local IDS = { 'cursor', 'last_large' }
-- Any other is a later version's.
local POLICIES = { reject = true, wait = true, ['drop-oldest'] = true }

-- Takes messages off the fresh ones. Entries added or deleted by hand have put the tallies out,
-- so they are set right here: one too many has come in, and none weigh nothing.
local function spend_fresh(queue, count, bytes)
  local left = queue.fresh - count
  if left > 0 then
    queue.fresh, queue.fresh_bytes = left, math.max(queue.fresh_bytes - bytes, 0)
  else
    queue.fresh, queue.fresh_bytes, queue.enqueued = 0, 0, queue.enqueued - left
  end
end

local function write_off_fresh(queue, count)
  queue.dropped = queue.dropped + count
  spend_fresh(queue, count, 0)
end

-- Reads a queue into a table that `save` writes back. Returns nil if there is none.
local function find_queue(name)
  local fields = call('HGETALL', key('queue', name))
  if #fields == 0 then
    return nil
  end
  local stored = {}
  for i = 1, #fields, 2 do
    stored[fields[i]] = fields[i + 1]
  end
  local queue = {
    name = name, stream = key('stream', name), stored = stored,
    owner = stored.owner, overflow = POLICIES[stored.overflow] and stored.overflow or 'reject',
  }
  for _, field in ipairs(NUMBERS) do
    stored[field] = tonumber(stored[field]) or 0
    queue[field] = stored[field]
  end
  for _, field in ipairs(IDS) do
    queue[field] = stored[field] or START
  end

  local length = call('XLEN', queue.stream)
  if length < queue.fresh then
    write_off_fresh(queue, queue.fresh - length)
  end
  if length == 0 then
    queue.cursor, queue.last_large = START, START
  end
  return queue
end

local function get_queue(name)
  return find_queue(name) or refuse('NOQUEUE')
end

local function check_owner(queue)
  if queue and queue.owner and queue.owner ~= client then
    refuse('PRIVATE')
  end
end

local function save(queue)
  local changes = {}
  for _, fields in ipairs({ NUMBERS, IDS }) do
    for _, field in ipairs(fields) do
      if queue[field] ~= queue.stored[field] then
        changes[#changes + 1] = field
        changes[#changes + 1] = queue[field]
      end
    end
  end
  call_with_all('HSET', key('queue', queue.name), changes)
  if queue.dead_dropped > queue.stored.dead_dropped then
    note('dead_dropped', queue, queue.stored.dead_dropped, queue.dead_dropped)
  end
end

local function depth(queue)
  return queue.fresh + queue.returned + queue.held
end

local function weight(queue)
  return queue.fresh_bytes + queue.returned_bytes + queue.held_bytes
end

local function has_room(queue, size)
  return depth(queue) < queue.capacity and weight(queue) + size <= queue.max_bytes
end

-- A newcomer may always push out one message. What one call drops beyond that is limited, so that
-- a lowered limit or a large newcomer cannot hold the server.
local drops_left = 4096

local function may_drop_more()
  drops_left = drops_left - 1
  return drops_left >= 0
end

-- An entry id as text that sorts in stored order.
local function sortable(id)
  local time, serial = string.match(id, '(%d+)-(%d+)')
  return string.rep('0', 20 - #time) .. time .. string.rep('0', 20 - #serial) .. serial
end

local function precedes(id, other)
  return other ~= START and sortable(id) < sortable(other)
end

local match = string.match

-- An entry's size, topic, meta and payload. One of another shape becomes a payload with no meta,
-- which the consumer cannot read and so dead-letters.
local function parts(entry)
  local fields = entry[2]
  if fields[1] == 'topic' and fields[3] == 'meta' and fields[5] == 'payload' then
    local size = match(fields[4], '^{"size":(%d+),')
    return size and #size < 10 and size + 0 or #fields[6], fields[2], fields[4], fields[6]
  end
  local payload = cjson.encode(fields)
  return #payload, '', '', payload
end

local function read_entry(stream, id)
  return call('XRANGE', stream, id, id)[1]
end

local function entry_after(stream, id)
  return call('XRANGE', stream, '(' .. id, '+', 'COUNT', 1)[1]
end

-- Redis cannot read by bytes, so the queue remembers how large its unread entries can be.
local SMALL = 16384

local function append(queue, size, topic, meta, payload)
  local id = call('XADD', queue.stream, '*', 'topic', topic, 'meta', meta, 'payload', payload)
  queue.fresh, queue.fresh_bytes = queue.fresh + 1, queue.fresh_bytes + size
  if size > SMALL then
    local unread = precedes(queue.cursor, queue.last_large) and queue.largest or 0
    queue.largest, queue.last_large = math.max(unread, size), id
  end
end

-- Reads up to `count` entries behind `id`, and so few that all but the last fit in `bytes`.
-- Also returns whether it came to the end.
local function read_after(queue, id, count, bytes)
  local largest = precedes(id, queue.last_large) and queue.largest or SMALL
  count = math.min(count, math.ceil(bytes / largest))
  local entries = call('XRANGE', queue.stream, '(' .. id, '+', 'COUNT', count)
  return entries, #entries < count
end

local function put_back(queue, id, size, deliveries)
  local member = table.concat({ sortable(id), id, size, deliveries }, ' ')
  call('ZADD', key('returned', queue.name), 0, member)
  queue.returned, queue.returned_bytes = queue.returned + 1, queue.returned_bytes + size
end

local function parse_returned(member)
  local id, size, deliveries = string.match(member, ' (%S+) (%d+) (%d+)')
  return { member = member, id = id, size = tonumber(size), deliveries = tonumber(deliveries) }
end

local function first_returned(queue)
  local member = queue.returned > 0 and call('ZRANGE', key('returned', queue.name), 0, 0)[1]
  return member and parse_returned(member)
end

local function spend_returned(queue, returned)
  call('ZREM', key('returned', queue.name), returned.member)
  queue.returned, queue.returned_bytes = queue.returned - 1, queue.returned_bytes - returned.size
end
