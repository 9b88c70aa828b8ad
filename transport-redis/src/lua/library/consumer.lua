-- What a consumer holds, and how it leaves.
--
-- Its `held` hash maps an entry's id to a claim: `SIZE` on the first delivery, else
-- `SIZE DELIVERIES`.

local function parse_claim(claim)
  local size = tonumber(claim)
  if size then
    return size, 1
  end
  local text, deliveries = string.match(claim, '(%d+) (%d+)')
  return tonumber(text), tonumber(deliveries)
end

-- Reads a consumer into a table that `save_consumer` writes back. Returns nil if there is none.
local function find_consumer(id)
  local record = call('HMGET', key('consumer', id), 'queue', 'bytes', 'alone')
  return record[1] and {
    id = id, claims = key('held', id), queue = record[1],
    held = count_held(id), bytes = tonumber(record[2]) or 0, alone = record[3] == '1',
  } or nil
end

local function save_consumer(consumer)
  call('HSET', key('consumer', consumer.id), 'bytes', consumer.bytes, 'alone', consumer.alone and 1 or 0)
end

-- Takes those of `ids` that the consumer holds out of its hands, calling `land(index, size,
-- deliveries)` for each. Returns them. No id may come twice.
local function let_go(queue, consumer, ids, land)
  local landed, bytes = {}, 0
  for i, claim in ipairs(call_with_all('HMGET', consumer.claims, ids)) do
    if claim then
      local size, deliveries = parse_claim(claim)
      landed[#landed + 1], bytes = ids[i], bytes + size
      if land then
        land(i, size, deliveries)
      end
    end
  end
  call_with_all('HDEL', consumer.claims, landed)
  queue.held, queue.held_bytes = queue.held - #landed, queue.held_bytes - bytes
  consumer.held, consumer.bytes = consumer.held - #landed, consumer.bytes - bytes
  consumer.alone = consumer.alone and consumer.held > 0
  return landed
end

local function release(queue, consumer, ids)
  let_go(queue, consumer, ids, function(i, size, deliveries)
    put_back(queue, ids[i], size, deliveries - 1)
  end)
end

local function forget_consumer(queue, id)
  call('UNLINK', key('consumer', id), key('held', id))
  call('ZREM', key('consumers', queue.name), id)
  call('ZREM', key('line', queue.name), id)
  call('SREM', key('owned', (client_of(id))), 'consumer:' .. id)
end

-- Removes a consumer, which abandons what it holds. Returns how many messages that was.
local function detach(id)
  local consumer = find_consumer(id)
  local queue = consumer and find_queue(consumer.queue)
  if not queue then
    return 0
  end
  local ids = call('HKEYS', consumer.claims)
  let_go(queue, consumer, ids, function(i, size, deliveries)
    if deliveries < MAX_DELIVERIES then
      put_back(queue, ids[i], size, deliveries)
    else
      bury(queue, ids[i], ABANDONED_REASON, ABANDONED_ATTEMPTS)
      note('abandoned', queue, 0, queue.last_dead)
    end
  end)
  forget_consumer(queue, id)
  commit(queue)
  return #ids
end
