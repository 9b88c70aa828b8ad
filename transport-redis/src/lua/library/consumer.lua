-- What a consumer holds, and how it leaves.
--
-- A claim is three items of a flat list: an entry's id, its size, and its deliveries. A consumer's
-- `held` list has its claims in the order of delivery, packed some at a time. That is nearly the
-- order of settling, so searches end early, and no command is spent on a single message.

local ITEMS_IN_PACK = 3 * 128

local function pack_claims(claims)
  local packs = {}
  for from = 1, #claims, ITEMS_IN_PACK do
    local last = math.min(from + ITEMS_IN_PACK - 1, #claims)
    packs[#packs + 1] = cmsgpack.pack({ unpack(claims, from, last) })
  end
  return packs
end

-- Reads a consumer into a table that `save_consumer` writes back. Returns nil if there is none.
local function find_consumer(id)
  local record = call('HMGET', key('consumer', id), 'queue', 'held', 'bytes', 'alone', 'shuffled')
  return record[1] and {
    id = id, claims = key('held', id), queue = record[1],
    held = tonumber(record[2]) or 0, bytes = tonumber(record[3]) or 0,
    -- Whether it holds a message that travels alone, and whether it holds any out of stored order.
    alone = record[4] == '1', shuffled = record[5] == '1',
  } or nil
end

local function save_consumer(consumer)
  call('HSET', key('consumer', consumer.id), 'held', consumer.held, 'bytes', consumer.bytes,
    'alone', consumer.alone and 1 or 0, 'shuffled', consumer.shuffled and 1 or 0)
end

local function held_ids(consumer)
  local ids = {}
  for _, pack in ipairs(call('LRANGE', consumer.claims, 0, -1)) do
    local claims = cmsgpack.unpack(pack)
    for i = 1, #claims, 3 do
      ids[#ids + 1] = claims[i]
    end
  end
  return ids
end

local function put_claims_back(consumer, claims)
  local packs = pack_claims(claims)
  for i = #packs, 1, -1 do
    call('LPUSH', consumer.claims, packs[i])
  end
end

local function count_out(queue, consumer, count, bytes)
  queue.held, queue.held_bytes = queue.held - count, queue.held_bytes - bytes
  consumer.held, consumer.bytes = consumer.held - count, consumer.bytes - bytes
  if consumer.held == 0 then
    consumer.alone, consumer.shuffled = false, false
  end
end

-- Takes `ids` out of the consumer's hands for as long as each is the first that it holds, which
-- needs no search. Returns how many that was.
local function let_go_in_order(queue, consumer, ids)
  local count, bytes = 0, 0
  while ids[count + 1] do
    local pack = call('LPOP', consumer.claims)
    if not pack then
      break
    end
    local claims, at = cmsgpack.unpack(pack), 1
    local length = #claims
    while at < length and claims[at] == ids[count + 1] do
      count, bytes, at = count + 1, bytes + claims[at + 1], at + 3
    end
    if at < length then
      put_claims_back(consumer, { unpack(claims, at, length) })
      break
    end
  end
  count_out(queue, consumer, count, bytes)
  return count
end

-- Takes those of `ids` that the consumer holds out of its hands, and returns them. If there is a
-- `land(index, size, deliveries)`, it is called for each, in the order of `ids`.
local function let_go(queue, consumer, ids, land)
  local skipped = land and 0 or let_go_in_order(queue, consumer, ids)
  if skipped == #ids then
    return ids
  end
  local index_of, landed, landings, kept = {}, {}, {}, {}
  for i = 1, #ids do
    if i <= skipped then
      landed[i] = ids[i]
    else
      index_of[ids[i]] = i
    end
  end
  local count, bytes, items_kept = skipped, 0, 0
  while count < #ids do
    local pack = call('LPOP', consumer.claims)
    if not pack then
      break
    end
    local claims = cmsgpack.unpack(pack)
    for i = 1, #claims, 3 do
      local id, size, deliveries = claims[i], claims[i + 1], claims[i + 2]
      if index_of[id] then
        count, bytes = count + 1, bytes + size
        landed[count], landings[index_of[id]] = id, land and { size, deliveries }
      else
        kept[items_kept + 1], kept[items_kept + 2], kept[items_kept + 3] = id, size, deliveries
        items_kept = items_kept + 3
      end
    end
  end
  put_claims_back(consumer, kept)
  count_out(queue, consumer, count - skipped, bytes)
  for i = 1, land and #ids or 0 do
    if landings[i] then
      land(i, unpack(landings[i]))
    end
  end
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
  local ids = held_ids(consumer)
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
