-- A queue's messages that are not due yet, and the ids that it remembers.
--
-- Each message is a member of the sorted set `schedule`, in which all have the score 0. A member is a
-- slot, a MessagePack array, and the message's record. The slot is its due time and a serial, in 7 and
-- 6 big-endian bytes. The array has its size and, unless it was only delayed, a map of:
--   ttl, once, series            as it was published
--   since, deliveries, failure   if it was deferred; see `expiry.lua`
-- The sorted set `names` has each slot, with a digest of the name that cancels it as its score.

local SLOT, SLOT_BYTES = '>I7I6', 13
-- Ids whose windows are over are forgotten together, this long after the first.
local FORGETTING_DELAY_MICROS = 1000000
-- Longer records are counted as `large`, with the `largest` since there was none.
local USUAL_BYTES = 4096
local scheduling_key = prefix .. 'scheduling'

local function id_of(record)
  local is_readable, head = pcall(cjson.decode, string.match(record, '^[^\n]*'))
  return is_readable and type(head) == 'table' and tostring(head.id) or ''
end

local function digest(name)
  return digits(tonumber(string.sub(redis.sha1hex(name), 1, 13), 16))
end

local function open_member(member)
  local due, serial = struct.unpack(SLOT, member)
  local offset, fields = cmsgpack.unpack_one(member, SLOT_BYTES)
  return {
    member = member, due = due, serial = serial, size = fields[1], origin = fields[2] or {},
    record = string.sub(member, offset + 1),
  }
end

-- Up to `most` of the members between two bounds, and fewer if they may be large.
local function read_members(queue, from, to, most)
  most = math.max(math.floor(math.min(most, 2 ^ 20 / (open(queue).large > 0 and queue.largest or USUAL_BYTES))), 1)
  local entries = call('ZRANGE', key('schedule', queue.name), from, to, 'BYLEX', 'LIMIT', 0, most)
  for i, member in ipairs(entries) do
    entries[i] = open_member(member)
  end
  return entries
end

local function schedule(queue, due, size, record, origin)
  if open(queue).scheduled == 0 then
    queue.next_due = due
    call('ZADD', scheduling_key, 0, queue.name)
  end
  if #record > USUAL_BYTES then
    queue.large, queue.largest = queue.large + 1, math.max(queue.large > 0 and queue.largest or 0, #record)
  end
  queue.last_serial, queue.next_due = queue.last_serial + 1, math.min(queue.next_due, due)
  local slot = struct.pack(SLOT, due, queue.last_serial)
  call('ZADD', key('schedule', queue.name), '0', slot .. cmsgpack.pack({ size, next(origin) and origin }) .. record)
  call('ZADD', key('names', queue.name), digest(origin.series or id_of(record)), slot)
  queue.scheduled, queue.scheduled_bytes = queue.scheduled + 1, queue.scheduled_bytes + size
  if origin.failure then
    queue.retrying, queue.retry_reason = queue.retrying + 1, origin.failure.reason
  end
  set_timer(queue, due)
end

local function clear_schedule(queue)
  queue.scheduled, queue.scheduled_bytes, queue.retrying, queue.large = 0, 0, 0, 0
  call('UNLINK', key('schedule', queue.name), key('names', queue.name))
  call('ZREM', scheduling_key, queue.name)
end

local function find_next_due(queue)
  local first = call('ZRANGE', key('schedule', queue.name), 0, 0)[1]
  if first then
    queue.next_due = struct.unpack(SLOT, first)
  else
    clear_schedule(queue)
  end
end

local function unschedule(queue, entries)
  local members, slots, has_first = {}, {}, false
  for i, entry in ipairs(entries) do
    members[i], slots[i] = entry.member, string.sub(entry.member, 1, SLOT_BYTES)
    queue.scheduled, queue.scheduled_bytes = queue.scheduled - 1, math.max(queue.scheduled_bytes - entry.size, 0)
    queue.retrying = math.max(queue.retrying - (entry.origin.failure and 1 or 0), 0)
    queue.large = math.max(queue.large - (#entry.record > USUAL_BYTES and 1 or 0), 0)
    has_first = has_first or entry.due <= queue.next_due
  end
  call_with_all('ZREM', key('schedule', queue.name), members)
  call_with_all('ZREM', key('names', queue.name), slots)
  if has_first then
    find_next_due(queue)
  end
end

-- Calls `visit(entry, id)` for each that is cancelled by this name, until it returns true.
local function each_named(queue, name, visit)
  local score, seen = digest(name), 0
  while queue.scheduled > 0 do
    local slots = call('ZRANGE', key('names', queue.name), score, score, 'BYSCORE', 'LIMIT', seen, 64)
    for _, slot in ipairs(slots) do
      local entry = read_members(queue, '[' .. slot, '+', 1)[1]
      local id = entry and string.sub(entry.member, 1, SLOT_BYTES) == slot and id_of(entry.record)
      if id and (entry.origin.series or id) == name and visit(entry, id) then
        return true
      end
    end
    if #slots < 64 then
      return false
    end
    seen = seen + #slots
  end
end

-- The sorted set `ids` has each remembered id, by the end of its window.
local function remember(queue, id, window_end)
  local ids = key('ids', queue.name)
  if call('ZCARD', ids) >= math.max(queue.capacity, LEAST_REMEMBERED_IDS) and not call('ZSCORE', ids, id) then
    -- As `RememberedIds::make_room`.
    local first = call('ZRANGE', ids, 0, 0, 'WITHSCORES')
    local is_early = tonumber(first[2]) > now
    local long = is_early and call('ZRANGE', ids, '(' .. digits(now + SHORT_WINDOW_MICROS), '+inf', 'BYSCORE', 'LIMIT', 0, 1)[1]
    call('ZREM', ids, long or first[1])
    queue.ids_forgotten = open(queue).ids_forgotten + (is_early and 1 or 0)
  end
  call('ZADD', ids, digits(window_end), id)
  set_timer(queue, window_end + FORGETTING_DELAY_MICROS)
end

local function is_duplicate(queue, id, series)
  local function is_same(_, other)
    return other == id
  end
  return (tonumber(call('ZSCORE', key('ids', queue.name), id)) or 0) > now
    or each_named(queue, id, is_same) or series and each_named(queue, series, is_same)
end

-- What one call may remove.
local copies_left, bytes_left = 512, BATCH_BYTES

-- Removes copies that are not due. With `keep`: only of a series, and of another id. Returns how many,
-- and whether that takes another call.
function timing.cancel(queue, name, keep)
  local entries, ids = {}, {}
  local has_more = each_named(queue, name, function(entry, id)
    if entry.due > now and (not keep or entry.origin.series and id ~= keep) then
      entries[#entries + 1], ids[#ids + 1] = entry, id
      copies_left, bytes_left = copies_left - 1, bytes_left - entry.size
    end
    return copies_left <= 0 or bytes_left <= 0
  end)
  unschedule(queue, entries)
  call_with_all('ZREM', key('ids', queue.name), ids)
  queue.purged = queue.purged + #entries
  return #entries, has_more
end

-- The messages behind a due time and serial.
function timing.read_schedule(queue, due, serial, most)
  return read_members(queue, '[' .. struct.pack(SLOT, due, serial + 1), '+', most)
end
