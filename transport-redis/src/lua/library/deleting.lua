-- Removing a queue, even one that has lost some of its keys.

-- The messages and bytes in a stream whose queue has lost its counts. So as not to hold the
-- server, it reads only so far, and takes each further entry for one message.
local function count_stream(stream)
  local count, bytes, entries_left = call('XLEN', stream), 0, 4096
  each_pack(stream, '-', function(pack)
    count, bytes = count + pack.count - 1, bytes + size_of(pack, 1, pack.count)
    entries_left = entries_left - 1
    return entries_left * PACK_MESSAGES, 16 * BATCH_BYTES - bytes
  end)
  return count, bytes
end

-- Finds a queue, or enough to delete one that has lost its hash, to eviction say.
local function find_even_if_damaged(name)
  return find_queue(name) or call('HGET', specs_key, name) and {
    name = name, stored = {}, fresh = (count_stream(key('stream', name))), returned = 0, held = 0,
    scheduled = call('ZCARD', key('schedule', name)),
  }
end

local function remove_consumers(queue)
  for _, consumer in ipairs(call('ZRANGE', key('consumers', queue.name), 0, -1)) do
    forget_consumer(queue, consumer)
    notify(consumer)
  end
end

local function delete_queue(queue)
  remove_consumers(queue)
  -- A later version lists in `extra_keys` the kinds of key that it has added.
  for kind in string.gmatch('queue stream spent returned dead ' .. (queue.stored.extra_keys or ''), '%S+') do
    call('UNLINK', key(kind, queue.name))
  end
  if format == LATEST_FORMAT then
    with_timing().delete(queue)
  end
  if queue.owner then
    call('SREM', key('owned', queue.owner), 'queue:' .. queue.name)
  end
  call('HDEL', specs_key, queue.name)
  remember_deletion(queue.name)
end

-- Deletes a queue that nobody has asked to delete.
local function discard(queue)
  if queue_messages(queue) > 0 then
    note('left_behind', queue, 0, queue_messages(queue))
  end
  delete_queue(queue)
end

local function takes_one(consumer)
  return call('HGET', key('consumer', consumer), 'takes_one')
end

-- Whether it has a consumer that is there for more than one message.
local function has_users(queue)
  for _, consumer in ipairs(call('ZRANGE', key('consumers', queue.name), 0, -1)) do
    if not takes_one(consumer) then
      return true
    end
  end
end

-- As `detach`, and deletes the queue if that goes with this consumer.
local function close_consumer(id)
  local is_user = not takes_one(id)
  local held, queue = detach(id)
  if is_user and queue and queue.auto_delete == 1 and not has_users(queue) then
    discard(queue)
  end
  return held
end
