-- Messages that can expire, or were deferred.
--
-- Such a message has a stream entry of its own, with the field `lifetime`, a MessagePack map of:
--   since       when it was first due
--   ttl         its own
--   deliveries  before it was deferred
--   failure     its `attempts` and last `reason`
--   undecodable since when it has been put off for that
-- The sorted set `expiring` has those entries by when they expire. Any other message was first due
-- when its entry was added, so of those only the queue's head needs watching.

-- One that is held is its consumer's to expire, but may come back.
local RECHECK_MICROS = 1000000

local function lifetime_of(pack)
  return pack.lifetime or { since = 1000 * (string.match(pack.id, '%d+') + 1) }
end

local function end_of(queue, lifetime)
  local ttl = math.min(tonumber(lifetime.ttl) or math.huge, queue.ttl > 0 and queue.ttl or math.huge)
  return ttl < math.huge and (tonumber(lifetime.since) or 0) + ttl or nil
end

local function watch(queue, id, time)
  call('ZADD', key('expiring', queue.name), digits(time), id)
  set_timer(queue, time)
end

local function append_alone(queue, size, record, lifetime)
  local index, id = struct.pack('>I4I4I4I4', 0, 0, size, #record)
  if queue.lanes > 0 then
    id = with_lanes().add_entry(queue, new_pack(index, record), 1, 1, nil, lifetime.deliveries or 0, 'lifetime', cmsgpack.pack(lifetime))
  else
    id = call('XADD', queue.stream, '*', 'index', index, 'messages', record, 'lifetime', cmsgpack.pack(lifetime))
    queue.fresh, queue.fresh_bytes = queue.fresh + 1, queue.fresh_bytes + size
  end
  local time = end_of(queue, lifetime)
  if time then
    watch(queue, id, time)
  end
end

function timing.redrive(queue, pack, ttl)
  append_alone(queue, size_of(pack, 1, 1), pack.text, { since = now, ttl = tonumber(ttl) })
end

-- What the consumer of a pack's messages is told: see `StoredHistory` in `entry.rs`.
function timing.history(queue, pack)
  local lifetime = lifetime_of(pack)
  local time, failure = end_of(queue, lifetime), type(lifetime.failure) == 'table' and lifetime.failure
  return {
    time and math.max(time - now, 0) or false, failure and failure.attempts or false, failure and failure.reason or false,
    tonumber(lifetime.undecodable) and math.max(now - lifetime.undecodable, 0) or false,
  }
end

-- Ends a message that is neither ready nor held any more.
local function expire(queue, pack, position, last)
  open(queue).expired = queue.expired + 1
  if queue.on_expiry == 'drop' then
    queue.dropped = queue.dropped + 1
    return remove(queue, pack.id, 1, pack.count)
  end
  last, queue.last_pack = last or lifetime_of(pack).failure, pack
  local reason = last and EXPIRED_AFTER_REASON .. last.reason or EXPIRED_REASON
  add_dead_letter(queue, pack.id, position, reason, last and last.attempts or 0)
end

local function defer(queue, pack, position, deliveries, deferral)
  local lifetime, due = lifetime_of(pack), now + deferral.pause
  if (end_of(queue, lifetime) or math.huge) <= due then
    return expire(queue, pack, position, deferral.failure)
  end
  schedule(queue, due, size_of(pack, position, position), select(2, cut(pack, position, position)), {
    since = lifetime.since, ttl = lifetime.ttl, failure = deferral.failure,
    deliveries = deliveries > 1 and deliveries - 1 or nil,
    undecodable = deferral.undecodable and (lifetime.undecodable or now) or nil,
  })
  remove(queue, pack.id, 1, pack.count)
end

-- Applies `Verdict::Defer` or `Verdict::Expire` to a message that its consumer has given up.
function timing.settle(queue, id, position, deliveries, verdict)
  local pack = read_pack(queue, id)
  local function unless_null(failure)
    return type(failure) == 'table' and failure or nil
  end
  if not pack then
    queue.dropped = queue.dropped + 1
  elseif verdict.defer then
    verdict.defer.failure = unless_null(verdict.defer.failure)
    defer(queue, pack, position, deliveries, verdict.defer)
  elseif (end_of(queue, lifetime_of(pack)) or 0) > now + EXPIRY_TOLERANCE_MICROS then
    put_back(queue, id, position, size_of(pack, position, position), deliveries - 1)
    queue.released = queue.released + 1
  else
    expire(queue, pack, position, unless_null(verdict.expire))
  end
end

-- Expires the first ready message, or else returns when that will be due. Also returns its size.
local function check_head(queue)
  local returned = first_returned(queue, 'oldest')
  local pack = returned and read_pack(queue, returned.id) or not returned and queue.fresh > 0 and first_fresh_pack(queue)
  local time = pack and end_of(queue, lifetime_of(pack)) or math.huge
  if time > now then
    return time
  end
  local position = returned and returned.position or first_fresh(queue, pack)
  local size = size_of(pack, position, position)
  if returned then
    remove_returned(queue, returned)
  else
    take_through(queue, pack, position, size)
  end
  expire(queue, pack, position)
  return nil, size
end

-- Looks at an entry whose time in `expiring` has come. Returns its size.
local function check_entry(queue, id)
  call('ZREM', key('expiring', queue.name), id)
  local pack = not queue.spent[id] and read_pack(queue, id)
  local time = pack and end_of(queue, lifetime_of(pack))
  if not time or time > now then
    return time and watch(queue, id, time) or 0
  end
  local place = sortable(id, 1)
  local member = queue.lanes == 0 and call('ZRANGE', key('returned', queue.name), '[' .. place, '(' .. place .. '!', 'BYLEX')[1]
  local returned = member and parse_returned(member) or queue.lanes > 0 and with_lanes().first_in(queue, id)
  if returned then
    remove_returned(queue, returned)
  elseif queue.lanes == 0 and place > sortable(queue.cursor, 1) then
    -- At once, since it is behind the cursor.
    call('XDEL', queue.stream, id)
    remove_fresh(queue, 1, size_of(pack, 1, 1))
  else
    return watch(queue, id, now + RECHECK_MICROS) or 0
  end
  expire(queue, pack, 1)
  return #pack.text
end
