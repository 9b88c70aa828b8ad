-- The ready messages of a queue with partitions or priorities.
--
-- Each entry of its stream has messages of one lane, and the serial in its id is that lane plus 1,024
-- times a count that never falls. No message is fresh: the set `returned` has all that are ready, in
-- runs. A member is the lane, the serial, the first position, the last, the size and the deliveries, in
-- 2, 7, 1, 1, 4 and 4 big-endian bytes, and then the entry's id. With priorities, lane 0 has the highest.
-- While any message is ready, the queue's field `runs` counts the members.

local RUN, LANES = '>I2I7BBI4I4', 1024

-- Reads the fields that `find_queue` leaves as text. Returns what this call has yet to write.
local function open(queue)
  if not queue.changes then
    local stored = queue.stored
    for _, field in ipairs({ 'last_entry', 'last_millis', 'next_turn', 'reserved', 'runs' }) do
      stored[field] = tonumber(stored[field]) or 0
    end
    stored.holders, stored.runs = stored.holders or '', stored.returned > 0 and stored.runs or 0
    stored.last_read = stored.last_read or START
    queue.changes = { set = key('returned', queue.name), added = {}, removed = {}, lanes = {} }
  end
  return queue.changes
end

local function flush(queue)
  local changes = open(queue)
  call_with_all('ZREM', changes.set, changes.removed)
  call_with_all('ZADD', changes.set, changes.added)
  changes.added, changes.removed = {}, {}
  return changes.set
end

local function serial_of(id)
  return tonumber(string.sub(id, string.find(id, '-', 1, true) + 1))
end

local function lane_bound(lane)
  return struct.pack('>I2', lane)
end

local function entry_bound(queue, serial)
  return struct.pack('>I2I7', serial % LANES % queue.lanes, serial)
end

local function open_run(member)
  local lane, serial, first, last, size, deliveries, offset = struct.unpack(RUN, member)
  return {
    member = member, id = string.sub(member, offset), lane = lane, serial = serial,
    position = first, last = last, run_size = size, deliveries = deliveries,
  }
end

local function list(queue, id, serial, first, last, size, deliveries)
  local changes, lane = open(queue), serial % LANES % queue.lanes
  local added = changes.added
  added[#added + 1] = '0'
  added[#added + 1] = struct.pack(RUN, lane, serial, first, last, size, deliveries) .. id
  changes.lanes[lane], queue.runs = true, queue.runs + 1
  queue.returned, queue.returned_bytes = queue.returned + last - first + 1, queue.returned_bytes + size
end

-- Takes a run's messages up to the position `last`, which count for `bytes`.
local function take(queue, run, last, bytes)
  local removed = open(queue).removed
  removed[#removed + 1], queue.runs = run.member, queue.runs - 1
  queue.returned = queue.returned - (run.last - run.position + 1)
  queue.returned_bytes = queue.returned_bytes - run.run_size
  if last < run.last then
    list(queue, run.id, run.serial, last + 1, run.last, run.run_size - bytes, run.deliveries)
  end
end
lanes.take = take

-- As `PartitionBy::hash`.
local function crc32(text)
  local crc = -1
  for i = 1, math.min(#text, NAME_BYTES) do
    crc = bit.bxor(crc, string.byte(text, i))
    for _ = 1, 8 do
      crc = bit.bxor(bit.rshift(crc, 1), crc % 2 * 0xEDB88320)
    end
  end
  return bit.bnot(crc) % 2 ^ 32
end

local function partition_text(by, head)
  local kind, detail = string.match(by, '^(%a+):?(.*)')
  if kind == 'header' then
    return type(head.headers) == 'table' and head.headers[detail]
  elseif kind == 'word' then
    local left = tonumber(detail)
    for word in string.gmatch(head.topic == '' and '' or tostring(head.topic) .. '.', '([^.]*)%.') do
      left = left - 1
      if left == 0 then
        return word
      end
    end
  end
  return kind == 'key' and head.key
end

-- As `LaneRule::lane_of`, for a message whose publisher has not worked it out.
local function lane_of(queue, pack, position)
  local is_readable, head = pcall(cjson.decode, string.match(select(2, cut(pack, position, position)), '^[^\n]*'))
  head = is_readable and type(head) == 'table' and head or {}
  if queue.partitions == 0 then
    return math.max(queue.lanes - 1 - (tonumber(head.priority) or 0), 0)
  end
  return crc32(tostring(partition_text(queue.partition_by, head) or head.id)) % queue.lanes
end
lanes.lane_of = lane_of

-- Stores messages of one lane in one entry, which has `...` as further fields. Returns its id.
function lanes.add_entry(queue, pack, first, last, lane, deliveries, ...)
  local changes = open(queue)
  if not changes.id_prefix then
    queue.last_millis = math.max(queue.last_millis, now_millis())
    changes.id_prefix = digits(queue.last_millis) .. '-'
  end
  queue.last_entry, entries_added = queue.last_entry + 1, entries_added + 1
  local serial = queue.last_entry * LANES + (lane or lane_of(queue, pack, first))
  local id, index, text = changes.id_prefix .. string.format('%d', serial), cut(pack, first, last)
  call('XADD', queue.stream, id, 'index', index, 'messages', text, ...)
  list(queue, id, serial, 1, last - first + 1, size_of(pack, first, last), deliveries)
  return id
end

-- As `append`, with at most `each` in an entry. `lane` is that of all, if it is known.
function lanes.append(queue, pack, first, last, each, lane)
  local current = lane or lane_of(queue, pack, first)
  for at = lane and each > 1 and last or first, last do
    local following = at < last and (lane or lane_of(queue, pack, at + 1))
    if following ~= current or each == 1 then
      lanes.add_entry(queue, pack, first, at, current, 0)
      first, current = at + 1, following
    end
  end
end

-- The cursor is an entry before which none has a ready message.
function lanes.put_back(queue, id, position, size, deliveries)
  list(queue, id, serial_of(id), position, position, size, deliveries)
  queue.cursor = serial_of(id) < serial_of(queue.cursor) and id or queue.cursor
end

local function runs_in(queue, id)
  local serial = serial_of(id)
  local bound = entry_bound(queue, serial)
  local runs = call('ZRANGE', flush(queue), '[' .. bound, '(' .. bound .. '\255\255\255', 'BYLEX')
  for i, member in ipairs(runs) do
    runs[i] = open_run(member)
  end
  return runs
end

-- A run as `first_returned` gives it, with the `size` of its first message.
local function with_size(queue, run)
  if run then
    local pack = run.last > run.position and read_pack(queue, run.id)
    run.size = pack and size_of(pack, run.position, run.position) or math.floor(run.run_size / (run.last - run.position + 1))
  end
  return run
end

function lanes.first_in(queue, id)
  return with_size(queue, runs_in(queue, id)[1])
end

-- See `first_returned`.
function lanes.first(queue, which)
  local run
  if which == 'oldest' or which == 'to_drop' and queue.partitions > 0 then
    each_pack(queue.stream, queue.cursor, function(pack)
      run, queue.cursor, queue.last_pack = runs_in(queue, pack.id)[1], pack.id, pack
      return run and 0 or 1, 1
    end)
  end
  if not run then
    local set = flush(queue)
    local last = which == 'to_drop' and call('ZRANGE', set, -1, -1)[1]
    local member = call('ZRANGE', set, last and '[' .. string.sub(last, 1, 2) or '-', '+', 'BYLEX', 'LIMIT', 0, 1)[1]
    run = member and open_run(member)
  end
  return with_size(queue, run)
end

-- Calls `show(pack, first, most, deliveries)` for the messages behind one, for as long as it wants more.
function lanes.peek(queue, after, position, limit, show)
  local function show_all(runs)
    for _, run in ipairs(runs) do
      local first, pack = math.max(run.position, run.id == after and position + 1 or 1), read_pack(queue, run.id)
      if pack and first <= run.last and not show(pack, first, run.last - first + 1, run.deliveries) then
        return false
      end
    end
    return true
  end
  if queue.partitions > 0 then
    each_pack(queue.stream, after == START and queue.cursor or after, function(pack)
      queue.last_pack = pack
      return show_all(runs_in(queue, pack.id)) and 1 or 0, 1
    end)
    return
  end
  local from = '[' .. entry_bound(queue, serial_of(after))
  local runs = call('ZRANGE', flush(queue), from, '+', 'BYLEX', 'LIMIT', 0, limit + PACK_MESSAGES)
  for i, member in ipairs(runs) do
    runs[i] = open_run(member)
  end
  show_all(runs)
end

-- Lists all that is in the stream as ready, once its consumers and its set are gone.
function lanes.rebuild(queue)
  local changes = open(queue)
  changes.added, changes.removed, changes.holders, queue.runs = {}, {}, {}, 0
  each_pack(queue.stream, '-', function(pack)
    local serial = serial_of(pack.id)
    queue.last_entry = math.max(queue.last_entry, math.floor(serial / LANES))
    queue.last_millis = math.max(queue.last_millis, tonumber(string.match(pack.id, '%d+')))
    list(queue, pack.id, serial, 1, pack.count, size_of(pack, 1, pack.count), 0)
    return math.huge, BATCH_BYTES
  end)
end

function lanes.save(queue)
  flush(queue)
  if queue.changes.holders then
    queue.holders = cmsgpack.pack(queue.changes.holders)
  end
end
