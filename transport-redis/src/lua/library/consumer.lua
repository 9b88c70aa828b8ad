-- A consumer, and what it holds.
--
-- Its `held` hash has a claim on each entry of which it holds a message. A claim is two MessagePack
-- values: the entry's index, and the runs that it holds, each as first position, last, deliveries, and
-- the time of the lease in milliseconds. In a partitioned queue, its order in that millisecond follows.
--
-- A partitioned queue has many small entries, so there a claim on all of one is flat: a byte that begins
-- no MessagePack, the count, bytes, deliveries, time and order, and then the index.

local FLAT, FLAT_CLAIM = 0xC1, '>BBI4I4I7I4'

-- Reads a consumer into a table that `save_consumer` writes back. Returns nil if there is none.
local function find_consumer(id)
  local record = call('HMGET', key('consumer', id),
    'queue', 'held', 'bytes', 'alone', 'suspect_delivery', 'cleared', 'idle', 'next_partition', 'handouts', 'handout_limits')
  local ticket = record[1] and call('ZSCORE', key('consumers', record[1]), id)
  return ticket and {
    id = id, held_key = key('held', id), queue = record[1], ticket = tonumber(ticket),
    held = tonumber(record[2]) or 0, bytes = tonumber(record[3]) or 0,
    -- As in core's `consumer.rs`.
    suspects = tonumber(record[4]) or 0, suspect_delivery = tonumber(record[5]) or 0, cleared = tonumber(record[6]),
    idle = tonumber(record[7]) or 0, next_partition = tonumber(record[8]) or 0,
    -- See `handing.lua`.
    handouts = tonumber(record[9]) or 0, handout_limits = record[10],
    -- By entry: those that this call has opened or made, or false if it has settled them, and others as stored.
    claims = {}, read = {},
  } or nil
end

-- It also sets the fields that follow, each with its value.
local function save_consumer(consumer, ...)
  if not (... or next(consumer.claims)) then
    return
  end
  local open, settled = {}, {}
  for entry, claim in pairs(consumer.claims) do
    local stored = type(claim) ~= 'table' and claim or claim and #claim.runs > 0 and cmsgpack.pack(claim.index, claim.runs)
    if stored then
      open[#open + 1] = entry
      open[#open + 1] = stored
    else
      settled[#settled + 1] = entry
    end
  end
  consumer.claims, consumer.read = {}, {}
  call_with_all('HSET', consumer.held_key, open)
  call_with_all('HDEL', consumer.held_key, settled)
  if consumer.settled_lease then
    call('HSET', key('consumer', consumer.id), 'held', consumer.held, 'bytes', consumer.bytes,
      'settled_lease', consumer.settled_lease, 'settled_at', now_millis(), ...)
  else
    call('HSET', key('consumer', consumer.id), 'held', consumer.held, 'bytes', consumer.bytes, ...)
  end
end

-- Sets one of the fields that few trades change.
local function set_field(consumer, field, value, stored_as)
  if consumer[field] ~= value then
    consumer[field] = value
    call('HSET', key('consumer', consumer.id), stored_as or field, value)
  end
end

local function is_evicted(id)
  return call('HGET', key('consumer', id), 'evicted')
end

local function read_claim(stored)
  local index, runs
  if string.byte(stored) == FLAT then
    local _, count, _, deliveries, millis, order, behind = struct.unpack(FLAT_CLAIM, stored)
    index, runs = string.sub(stored, behind), { { 1, count, deliveries, millis, order } }
  else
    index, runs = cmsgpack.unpack(stored)
  end
  return { count = #index / MARK_BYTES - 1, index = index, runs = runs }
end

local function find_claim(consumer, entry)
  local claim = consumer.claims[entry]
  if claim == nil then
    claim = consumer.read[entry] or call('HGET', consumer.held_key, entry)
  end
  if type(claim) == 'string' then
    claim = read_claim(claim)
    consumer.claims[entry] = claim
  end
  return claim
end

-- Reads the claims on the entries of these outcomes with one command.
local function read_claims(consumer, outcomes)
  local entries = {}
  for i = 1, math.min(#outcomes, 512) do
    entries[i] = outcomes[i][1]
  end
  for i, stored in ipairs(entries[2] and call('HMGET', consumer.held_key, unpack(entries)) or {}) do
    consumer.read[entries[i]] = stored
  end
end

local function all_claims(consumer)
  local stored = call('HGETALL', consumer.held_key)
  for i = 1, #stored, 2 do
    consumer.claims[stored[i]] = consumer.claims[stored[i]] or read_claim(stored[i + 1])
  end
  return consumer.claims
end

local function add_held(queue, consumer, entry, count, bytes)
  queue.held, queue.held_bytes = queue.held + count, queue.held_bytes + bytes
  consumer.held, consumer.bytes = consumer.held + count, consumer.bytes + bytes
  if queue.partitions > 0 then
    with_lanes().add_held(queue, consumer, entry, count, bytes)
  end
end

-- Puts a pack's messages from `first` to `last`, which count for `bytes`, in the consumer's hands.
local function hold(queue, consumer, pack, first, last, bytes, deliveries, millis, order)
  local is_whole = first == 1 and last == pack.count
  add_held(queue, consumer, pack.id, last - first + 1, bytes)
  if is_whole and order then
    consumer.claims[pack.id] = struct.pack(FLAT_CLAIM, FLAT, last, bytes, deliveries, millis, order) .. pack.index
    return
  end
  local claim = not is_whole and find_claim(consumer, pack.id)
    or { count = pack.count, index = pack.index, runs = {} }
  local latest = claim.runs[#claim.runs]
  if latest and latest[2] == first - 1 and latest[3] == deliveries and latest[4] == millis and not order then
    latest[2] = last
  else
    claim.runs[#claim.runs + 1] = { first, last, deliveries, millis, order }
  end
  consumer.claims[pack.id] = claim
end
