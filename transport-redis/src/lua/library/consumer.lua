-- What a consumer holds, and how it leaves.
--
-- Its `held` hash has a claim on each entry of which it holds a message. A claim is three
-- MessagePack values: how many it holds, and for each position the size and the deliveries, which
-- are 0 where it holds nothing.

-- Reads a consumer into a table that `save_consumer` writes back. Returns nil if there is none.
local function find_consumer(id)
  local record = call('HMGET', key('consumer', id), 'queue', 'held', 'bytes', 'alone')
  return record[1] and {
    id = id, held_key = key('held', id), queue = record[1],
    held = tonumber(record[2]) or 0, bytes = tonumber(record[3]) or 0,
    -- Whether it holds a message that travels alone.
    alone = record[4] == '1',
    -- Those that this call has read or made, by entry.
    claims = {},
  } or nil
end

local function save_consumer(consumer)
  local open, settled = {}, {}
  for entry, claim in pairs(consumer.claims) do
    if claim.held > 0 then
      open[#open + 1] = entry
      open[#open + 1] = cmsgpack.pack(claim.held, claim.sizes, claim.deliveries)
    else
      settled[#settled + 1] = entry
    end
  end
  consumer.claims = {}
  call_with_all('HSET', consumer.held_key, open)
  call_with_all('HDEL', consumer.held_key, settled)
  call('HSET', key('consumer', consumer.id), 'held', consumer.held, 'bytes', consumer.bytes,
    'alone', consumer.alone and 1 or 0)
end

local function read_claim(stored)
  local held, sizes, deliveries = cmsgpack.unpack(stored)
  return { held = held, sizes = sizes, deliveries = deliveries }
end

local function find_claim(consumer, entry)
  if not consumer.claims[entry] then
    local stored = call('HGET', consumer.held_key, entry)
    consumer.claims[entry] = stored and read_claim(stored) or nil
  end
  return consumer.claims[entry]
end

local function all_claims(consumer)
  local stored = call('HGETALL', consumer.held_key)
  for i = 1, #stored, 2 do
    consumer.claims[stored[i]] = consumer.claims[stored[i]] or read_claim(stored[i + 1])
  end
  return consumer.claims
end

local function count_in(queue, consumer, claim, count, bytes)
  claim.held = claim.held + count
  queue.held, queue.held_bytes = queue.held + count, queue.held_bytes + bytes
  consumer.held, consumer.bytes = consumer.held + count, consumer.bytes + bytes
  consumer.alone = consumer.alone and consumer.held > 0
end

-- Puts a pack's messages from `first` to `last`, which weigh `bytes`, in the consumer's hands.
local function hold(queue, consumer, pack, first, last, bytes, deliveries)
  local is_whole = first == 1 and last == pack.count
  local claim = not is_whole and find_claim(consumer, pack.id)
    or { held = 0, sizes = pack.sizes, deliveries = {} }
  local counts = claim.deliveries
  for at = 1, pack.count do
    counts[at] = at >= first and at <= last and deliveries or counts[at] or 0
  end
  consumer.claims[pack.id] = claim
  count_in(queue, consumer, claim, last - first + 1, bytes)
end

-- Takes what the consumer holds of an entry, from `first` to `last`, out of its hands, and calls
-- `land(position, size, deliveries)`, if given, for each. Returns how many, and the entry's total.
local function let_go(queue, consumer, entry, first, last, land)
  local claim = find_claim(consumer, entry)
  if not claim then
    return 0, 0
  end
  local sizes, counts, count, bytes = claim.sizes, claim.deliveries, 0, 0
  for at = first, math.min(last, #sizes) do
    local deliveries = counts[at] or 0
    if deliveries > 0 then
      counts[at], count, bytes = 0, count + 1, bytes + sizes[at]
      if land then
        land(at, sizes[at], deliveries)
      end
    end
  end
  count_in(queue, consumer, claim, -count, -bytes)
  return count, #sizes
end

local function release(queue, consumer, entry, first, last)
  let_go(queue, consumer, entry, first, last, function(position, size, deliveries)
    put_back(queue, entry, position, size, deliveries - 1)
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
  local held = consumer.held
  for entry in pairs(all_claims(consumer)) do
    let_go(queue, consumer, entry, 1, PACK_MESSAGES, function(position, size, deliveries)
      if deliveries < MAX_DELIVERIES then
        put_back(queue, entry, position, size, deliveries)
      else
        bury(queue, entry, position, ABANDONED_REASON, ABANDONED_ATTEMPTS)
        note('abandoned', queue, 0, queue.last_dead)
      end
    end)
  end
  forget_consumer(queue, id)
  commit(queue)
  return held
end
