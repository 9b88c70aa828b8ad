-- What is done when a queue's timer runs out.

-- What one call may spend on that, in messages that fall due: a few milliseconds.
local work_left = 512
local EXPIRY_WORK, BYTES_A_MESSAGE = 3, 4096

local function spend(messages, bytes)
  work_left = work_left - messages - bytes / BYTES_A_MESSAGE
end

-- Appends messages that are due, and those together that need no lifetime.
local function make_ready(queue, entries)
  if entries[1] then
    forget_indexes(queue)
  end
  local marks, records, size, length = {}, {}, 0, 0
  local function flush()
    if #records > 0 then
      local index = struct.pack('>I4I4', 0, 0) .. table.concat(marks)
      append(queue, new_pack(index, table.concat(records)), 1, #records)
      marks, records, size, length = {}, {}, 0, 0
    end
  end
  for _, entry in ipairs(entries) do
    local origin = entry.origin
    local is_alone = origin.since or origin.ttl or queue.ttl > 0
    if is_alone or #records == PACK_MESSAGES or length + #entry.record > PACK_BYTES then
      flush()
    end
    if origin.once then
      remember(queue, id_of(entry.record), entry.due + origin.once)
    end
    if is_alone then
      append_alone(queue, entry.size, entry.record, {
        since = origin.since or entry.due, ttl = origin.ttl, deliveries = origin.deliveries, failure = origin.failure,
        undecodable = origin.undecodable,
      })
    else
      size, length = size + entry.size, length + #entry.record
      marks[#marks + 1], records[#records + 1] = struct.pack('>I4I4', size, length), entry.record
    end
    spend((is_alone or origin.once or queue.lanes > 0) and 2 or 1, entry.size)
  end
  flush()
end

local function first_score(set)
  return tonumber(call('ZRANGE', set, 0, 0, 'WITHSCORES')[2]) or math.huge
end

-- Each of these does what is due, as far as the work reaches, and returns when it next has to.

local function release_due(queue)
  while work_left > 0 and queue.scheduled > 0 and queue.next_due <= now do
    local entries = read_members(queue, '-', '(' .. struct.pack('>I7', now + 1), math.min(work_left, PACK_MESSAGES))
    if #entries == 0 then
      find_next_due(queue)
    end
    unschedule(queue, entries)
    make_ready(queue, entries)
  end
  return queue.scheduled > 0 and queue.next_due or math.huge
end

local function expire_head(queue)
  while work_left > 0 and queue.ttl > 0 do
    local time, size = check_head(queue)
    if time then
      return time
    end
    spend(EXPIRY_WORK, size)
  end
  return queue.ttl > 0 and now or math.huge
end

local function expire_others(queue)
  local expiring = key('expiring', queue.name)
  while work_left > 0 do
    local id = call('ZRANGE', expiring, 0, digits(now), 'BYSCORE', 'LIMIT', 0, 1)[1]
    if not id then
      break
    end
    spend(EXPIRY_WORK, check_entry(queue, id))
  end
  return first_score(expiring)
end

local function forget_ids(queue)
  local ids = key('ids', queue.name)
  local over = call('ZRANGE', ids, 0, digits(now), 'BYSCORE', 'LIMIT', 0, work_left > 0 and 1024 or 0)
  call_with_all('ZREM', ids, over)
  spend(#over / 8, 0)
  return first_score(ids) + FORGETTING_DELAY_MICROS
end

function timing.advance(queue)
  if queue.timer > 0 and queue.timer <= now and work_left > 0 then
    spend(8, 0)
    -- Half is kept for expiry, which must not wait for a long schedule.
    local kept = work_left / 2
    work_left = work_left - kept
    local due = release_due(open(queue))
    work_left = math.max(work_left, 0) + kept
    local time = math.min(due, expire_head(queue), expire_others(queue), forget_ids(queue))
    -- Work that is left over goes behind that of other queues.
    queue.timer = time < math.huge and math.max(time, now) or 0
  end
end

-- Advances the queues whose timers have run out. Returns whether there is work left.
function timing.advance_all()
  for _, name in ipairs(call('ZRANGE', timers_key, 0, digits(now), 'BYSCORE', 'LIMIT', 0, 64)) do
    local queue = work_left > 0 and find_queue(name)
    if queue then
      set_timer(queue, now)
      timing.advance(queue)
      timing.commit(queue)
    elseif work_left > 0 then
      call('ZREM', timers_key, name)
    end
  end
  return first_score(timers_key) <= now
end
