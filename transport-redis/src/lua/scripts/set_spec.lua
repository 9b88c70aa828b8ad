-- Replaces a queue's spec if that is still what the caller thinks, creating the queue if need be.
--
-- ARGV[3]   the queue
-- ARGV[4]   1 to refuse if it is private to another client
-- ARGV[5]   the spec that the caller expects, or nothing for no queue
-- ARGV[6]   the new spec. Without this and the rest, nothing changes.
-- ARGV[7]   1 if it is private or exclusive
-- ARGV[8]   1 if no topic is routed to it now
-- ARGV[9]   1 if it gains a binding, or begins to catch unrouted messages
-- ARGV[10]  1 if it needs the latest format
-- ARGV[11…] the options in force, as fields and values
-- Returns the spec that was there.

check_session()
local name, spec = ARGV[3], ARGV[6]
local queue = find_queue(name)
if ARGV[4] == '1' then
  check_owner(queue)
end
local current = call('HGET', specs_key, name) or ''
if current ~= ARGV[5] or not spec or (queue and spec == current) then
  return reply(current)
end

local before, options = queue and queue.stored or {}, {}
for i = 11, #ARGV, 2 do
  options[ARGV[i]] = tonumber(ARGV[i + 1]) or ARGV[i + 1]
end
local function changes(field)
  return queue and options[field] and options[field] ~= (before[field] or '')
end
local changes_lanes = changes('lanes') or changes('partitions') or changes('partition_by')
if changes_lanes and queue_messages(queue) > 0 then
  refuse('NOTEMPTY')
elseif ARGV[10] == '1' then
  with_timing().upgrade()
end
if changes_lanes then
  -- The ids of its entries are made in another way.
  call('UNLINK', queue.stream)
end
if changes_lanes or changes('paused') or changes('interval') then
  notify_all(queue)
end

-- A queue that has lost its hash has lost its owner too, but the owner's own list still knows.
local is_damaged = not queue and current ~= ''
if is_damaged and ARGV[7] == '1' and call('SREM', key('owned', client), 'queue:' .. name) == 0 then
  refuse('PRIVATE')
end

local function recount_dead(queue)
  queue.dead = call('XLEN', key('dead', name))
  if queue.dead > 0 then
    -- A number beyond any that a letter can have.
    queue.last_dead = now_micros()
  else
    call('UNLINK', key('dead', name))
  end
end

call('HSET', specs_key, name, spec)
call('HSET', key('queue', name), unpack(ARGV, 11))
call('ZREM', deleted_key, name)
local revision = revise(name)
if not queue or ARGV[8] == '1' then
  call('HSET', key('queue', name), 'unbound_at', digits(revision))
end
if ARGV[9] == '1' then
  call('HSET', meta_key, 'bound_at', digits(revision))
  if shards then
    call('HSET', key('queue', name), 'bound_stamp', (latest_stamp()))
  end
end
if not queue and ARGV[7] == '1' then
  call('HSET', key('queue', name), 'owner', client)
  call('SADD', key('owned', client), 'queue:' .. name)
end
queue = get_queue(name)
if is_damaged then
  rebuild(queue)
  recount_dead(queue)
end
if queue.interval ~= (before.interval or 0) then
  with_lanes().change_rate(queue, before.interval or 0)
end
if queue.ttl ~= (before.ttl or 0) then
  queue.timer = with_timing().now
end
commit(queue)
return reply(current)
