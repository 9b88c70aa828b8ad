-- A queue and its ready messages.
--
-- Every message is in a pack in the queue's stream, and in one of three states:
--   fresh     behind the cursor; never handed out
--   held      claimed in one consumer's `held` hash
--   returned  in the `returned` set; handed out again before any fresh one
-- An entry goes with the last of its messages. Until then `spent` counts those that have gone, and
-- the entry is one of the queue's `sparse` ones. For a queue with lanes, see also `lanes/ready.lua`.

local START = '0-0'
-- Any other is a later version's.
local POLICIES = { reject = true, wait = true, ['drop-oldest'] = true }

-- Takes messages off the fresh ones. Entries added or deleted by hand have put the counts out,
-- so they are set right here: one too many has come in, and none have no bytes.
local function remove_fresh(queue, count, bytes)
  local left = queue.fresh - count
  if left > 0 then
    queue.fresh, queue.fresh_bytes = left, math.max(queue.fresh_bytes - bytes, 0)
  else
    queue.fresh, queue.fresh_bytes, queue.enqueued = 0, 0, queue.enqueued - left
  end
end

local function drop_missing_fresh(queue, count)
  queue.dropped = queue.dropped + count
  remove_fresh(queue, count, 0)
end

-- Reads a queue into a table that `save` writes back. Returns nil if there is none.
--
-- The table inherits from `stored`, and so has of the hash's fields only those that this call sets.
local function find_queue(name)
  local fields = call('HGETALL', key('queue', name))
  if #fields == 0 then
    return nil
  end
  -- `tickets` is a sequence number, which orders the queue's consumers and those of them that wait.
  local stored = {
    capacity = 0, max_bytes = 0, dead_capacity = 0, single_active = 0, unbound_at = 0, cursor = START,
    taken = 0, fresh = 0, fresh_bytes = 0, returned = 0, returned_bytes = 0, held = 0, held_bytes = 0,
    dead = 0, dead_bytes = 0, last_dead = 0, trimming_dead = 0, tickets = 0, sparse = 0,
    enqueued = 0, redriven = 0, acked = 0, dead_lettered = 0, dropped = 0, purged = 0, rejected = 0,
    dead_dropped = 0, released = 0, scheduled = 0, scheduled_bytes = 0, ttl = 0, timer = 0,
    lanes = 0, partitions = 0, paused = 0, interval = 0, auto_delete = 0, delivery_limit = 0,
    dead_max_bytes = 0,
  }
  for i = 1, #fields, 2 do
    local field, value = fields[i], fields[i + 1]
    stored[field] = stored[field] == 0 and (tonumber(value) or 0) or value
  end
  stored.overflow = POLICIES[stored.overflow] and stored.overflow or 'reject'
  local stream = key('stream', name)
  local entries = call('XLEN', stream)
  local queue = setmetatable(
    { name = name, stream = stream, entries = entries, stored = stored, spent = {}, pack_counts = {} },
    { __index = stored })
  if queue.fresh > entries * PACK_MESSAGES then
    drop_missing_fresh(queue, queue.fresh - entries * PACK_MESSAGES)
  end
  if entries == 0 then
    queue.cursor, queue.taken = START, 0
  end
  return queue
end

local function get_queue(name)
  return find_queue(name) or refuse('NOQUEUE')
end

-- See `indexes.lua`.
local function has_indexes(queue)
  return queue.extra_keys and string.find(queue.extra_keys, 'indexes', 1, true)
end

local function forget_indexes(queue)
  if has_indexes(queue) then
    call('UNLINK', key('indexes', queue.name))
  end
end

local function check_owner(queue)
  if queue and queue.owner and queue.owner ~= client then
    refuse('PRIVATE')
  end
end

local function depth(queue)
  return queue.fresh + queue.returned + queue.held
end

-- What counts towards its capacity.
local function queue_messages(queue)
  return queue.fresh + queue.returned + queue.held + queue.scheduled
end

-- Notes that `count` messages are done with, of the `total` in the entry `id`.
local function remove(queue, id, count, total)
  queue.spent[id], queue.pack_counts[id] = (queue.spent[id] or 0) + count, total
end

local function delete_spent_entries(queue)
  local spent_key, emptied = key('spent', queue.name), {}
  local is_drained = depth(queue) == 0
  for id, count in pairs(queue.spent) do
    if is_drained or count == queue.pack_counts[id] then
      emptied[#emptied + 1] = id
    else
      local spent = call('HINCRBY', spent_key, id, count)
      if spent >= queue.pack_counts[id] then
        call('HDEL', spent_key, id)
        emptied[#emptied + 1], queue.sparse = id, math.max(queue.sparse - 1, 0)
      elseif spent == count then
        queue.sparse = queue.sparse + 1
      end
    end
  end
  call_with_all('XDEL', queue.stream, emptied)
  if queue.timer > 0 then
    call_with_all('ZREM', key('expiring', queue.name), emptied)
  end
  -- This also clears what entries deleted by hand have left there.
  if is_drained and emptied[1] then
    call('UNLINK', spent_key)
    queue.sparse = 0
  end
  queue.spent = {}
end

local function save(queue)
  if queue.changes then
    with_lanes().save(queue)
  end
  delete_spent_entries(queue)
  local stored, changes = queue.stored, {}
  for field, value in pairs(queue) do
    if stored[field] and stored[field] ~= value then
      changes[#changes + 1] = field
      changes[#changes + 1] = value
    end
  end
  call_with_all('HSET', key('queue', queue.name), changes)
  if queue.dead_dropped > queue.stored.dead_dropped then
    note('dead_dropped', queue, queue.stored.dead_dropped, queue.dead_dropped)
  end
end

local function queue_bytes(queue)
  return queue.fresh_bytes + queue.returned_bytes + queue.held_bytes + queue.scheduled_bytes
end

local function has_room(queue, size)
  return queue_messages(queue) < queue.capacity and queue_bytes(queue) + size <= queue.max_bytes
end

-- A new message may always push out one message. What one call drops beyond that is limited, so that
-- a lowered limit or a large message cannot hold the server.
local drops_left = 4096

local function may_drop_more()
  drops_left = drops_left - 1
  return drops_left >= 0
end

-- A message that stays keeps its whole entry in memory. With so many such entries, a queue gives each
-- new message one of its own.
local function splits_packs(queue)
  local MOST_SPARSE = 256
  return queue.sparse >= MOST_SPARSE + 2 * queue.lanes
end

local entries_added = 0

-- Stores a pack's messages from `first` to `last`, which may be known to be of one `lane`. Without lanes,
-- returns the id of the last entry.
local function append(queue, pack, first, last, lane)
  local each = splits_packs(queue) and 1 or last - first + 1
  if queue.lanes > 0 then
    return with_lanes().append(queue, pack, first, last, each, lane)
  end
  local id
  for from = first, last, each do
    local index, text = cut(pack, from, from + each - 1)
    id = call('XADD', queue.stream, '*', 'index', index, 'messages', text)
    entries_added = entries_added + 1
  end
  queue.fresh = queue.fresh + last - first + 1
  queue.fresh_bytes = queue.fresh_bytes + size_of(pack, first, last)
  return id
end

-- Messages that are wanted one after another are mostly in one pack, so the last is kept.
local function read_pack(queue, id)
  if not queue.last_pack or queue.last_pack.id ~= id then
    local entry = queue.read_ahead and queue.read_ahead[id] or read_entry(queue.stream, id)
    queue.last_pack = entry and open_pack(entry)
  end
  return queue.last_pack
end

-- The cursor is the entry of the last message that was taken, and `taken` is that one's position,
-- or 0 if it ended its entry. This is the bound from which to read the fresh messages.
local function fresh_bound(queue)
  return queue.taken > 0 and queue.cursor or '(' .. queue.cursor
end

local function first_fresh(queue, pack)
  return pack.id == queue.cursor and queue.taken + 1 or 1
end

-- The pack with the first fresh message.
local function first_fresh_pack(queue)
  local pack = queue.taken > 0 and read_pack(queue, queue.cursor)
  local entry = not pack and entry_after(queue.stream, queue.cursor)
  return pack or entry and open_pack(entry)
end

-- Takes a pack's fresh messages up to the position `last`, which count for `bytes`.
local function move_cursor(queue, pack, last, bytes)
  remove_fresh(queue, last - first_fresh(queue, pack) + 1, bytes)
  queue.cursor, queue.taken = pack.id, last < pack.count and last or 0
end

-- The same where the counts may be out.
local function take_through(queue, pack, last, bytes)
  move_cursor(queue, pack, last, bytes)
  -- A count that is too low must not show an empty queue, for which nobody would be woken.
  local entry = queue.fresh == 0 and call('XRANGE', queue.stream, fresh_bound(queue), '+', 'COUNT', 1)[1]
  if entry then
    local uncounted = open_pack(entry)
    local first = first_fresh(queue, uncounted)
    queue.fresh, queue.fresh_bytes = uncounted.count - first + 1, size_of(uncounted, first, uncounted.count)
    queue.enqueued = queue.enqueued + queue.fresh
  end
end

local function put_back(queue, id, position, size, deliveries)
  queue.has_put_back = true
  if queue.lanes > 0 then
    return with_lanes().put_back(queue, id, position, size, deliveries)
  end
  local member = table.concat({ sortable(id, position), id, position, size, deliveries }, ' ')
  call('ZADD', key('returned', queue.name), 0, member)
  queue.returned, queue.returned_bytes = queue.returned + 1, queue.returned_bytes + size
end

local function parse_returned(member)
  local id, position, size, deliveries = string.match(member, ' (%S+) (%S+) (%S+) (%S+)')
  return {
    member = member, id = id,
    position = tonumber(position), size = tonumber(size), deliveries = tonumber(deliveries),
  }
end

-- The next to be handed out. With lanes, `which` can instead ask for the 'oldest', or the one 'to_drop'.
local function first_returned(queue, which)
  if queue.lanes > 0 then
    return queue.returned > 0 and with_lanes().first(queue, which)
  end
  local member = queue.returned > 0 and call('ZRANGE', key('returned', queue.name), 0, 0)[1]
  return member and parse_returned(member)
end

local function remove_returned(queue, returned)
  if queue.lanes > 0 then
    return with_lanes().take(queue, returned, returned.position, returned.size)
  end
  call('ZREM', key('returned', queue.name), returned.member)
  queue.returned, queue.returned_bytes = queue.returned - 1, queue.returned_bytes - returned.size
end
