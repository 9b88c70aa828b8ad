-- Stores a batch that the caller has routed, once however often it is sent.
--
-- ARGV[3]   the batch's sequence
-- ARGV[4]   the plan, in JSON: see `Plan` in `publishing.rs`
-- ARGV[5]   the caller's own account of the routing, kept for a repeat
-- ARGV[6…]  each pack's index, its text, and in JSON the numbers of its messages in the batch
-- Returns a state, the account if this is a repeat, and in JSON the exceptions to it: see
-- `Exception`. The state is 'stored' or 'repeat', or else nothing was stored: 'skipped' if the batch
-- that it follows was not stored whole, 'stale' if the plan is out of date, or 'again' if making
-- room takes another call.

check_session()

local function answer_field(sequence)
  return 'answer:' .. sequence % BATCHES_IN_FLIGHT
end

-- Returns whether that batch was stored whole, its account and its exceptions, if it was stored.
local function earlier_answer(sequence)
  local answer = call('HGET', client_key, answer_field(sequence))
  local of, is_whole, account, exceptions = cmsgpack.unpack(answer or '')
  if of == sequence then
    return is_whole, account, exceptions
  end
end

local sequence, plan = tonumber(ARGV[3]), cjson.decode(ARGV[4])
local known = call('HMGET', client_key, 'sequence', 'oldest')
local _, account, first_exceptions = earlier_answer(sequence)
if account and sequence >= (tonumber(known[2]) or 0) then
  return reply({ 'repeat', account, first_exceptions })
elseif sequence <= (tonumber(known[1]) or -1) then
  refuse('ERR', 'a later batch has overtaken this one')
elseif plan.follows and not earlier_answer(plan.follows) then
  return reply({ 'skipped', '', '' })
end

if not plan.just_read and plan.revision ~= (tonumber(call('HGET', meta_key, 'revision')) or 0) then
  return reply({ 'stale', '', '' })
end

local packs = {}
for from = 6, #ARGV, 3 do
  local pack = new_pack(ARGV[from], ARGV[from + 1])
  pack.numbers = ARGV[from + 2]
  packs[#packs + 1] = pack
end

-- A target's messages one by one, which only the unusual cases need.
local function messages_of(target)
  local messages = {}
  for _, number in ipairs(target.packs) do
    local pack = packs[number]
    if not pack.messages then
      pack.messages = cjson.decode(pack.numbers)
      for at, i in ipairs(pack.messages) do
        pack.messages[at] = { number = i, pack = pack, at = at, size = size_of(pack, at, at) }
      end
    end
    for _, message in ipairs(pack.messages) do
      messages[#messages + 1] = message
    end
  end
  return messages
end

-- A plan made from bindings read during this publish may miss queues that came since, so churn
-- cannot starve a publisher. Queues that have left since are passed over.
local any_left = false
for _, target in ipairs(plan.targets) do
  local queue = find_queue(target.name)
  if not queue and call('HGET', prefix .. 'specs', target.name) then
    refuse('DAMAGED', cjson.encode(target.name))
  end
  target.queue = queue and queue.unbound_at <= plan.revision and queue
  any_left = any_left or not target.queue
end

-- But a message that this leaves with no queue has to be routed again.
local function leaves_a_message_unrouted()
  local kept = {}
  for _, target in ipairs(plan.targets) do
    for _, message in ipairs(target.queue and target.counted and messages_of(target) or {}) do
      kept[message.number] = true
    end
  end
  for _, target in ipairs(plan.targets) do
    for _, message in ipairs(not target.queue and messages_of(target) or {}) do
      if target.direct or (target.counted and not kept[message.number]) then
        return true
      end
    end
  end
end

-- Nor may a plan both miss a queue and pass one over: the one may have taken the other's place.
local function may_miss_a_queue()
  return (tonumber(call('HGET', meta_key, 'bound_at')) or 0) > plan.revision
end

if any_left and (may_miss_a_queue() or leaves_a_message_unrouted()) then
  return reply({ 'stale', '', '' })
end

-- Returns whether there was a ready message to drop.
local function drop_oldest(queue)
  local returned = first_returned(queue)
  local pack = (returned or queue.taken > 0) and read_pack(queue, returned and returned.id or queue.cursor)
  if returned then
    remove_returned(queue, returned)
  else
    local entry = not pack and entry_after(queue.stream, queue.cursor)
    pack = pack or entry and open_pack(entry)
    if not pack then
      drop_missing_fresh(queue, queue.fresh)
      return false
    end
    local position = first_fresh(queue, pack)
    take_through(queue, pack, position, size_of(pack, position, position))
  end
  if pack then
    remove(queue, pack.id, 1, pack.count)
  end
  queue.dropped = queue.dropped + 1
  return true
end

local function fits_beside_held(queue, size)
  return queue.held < queue.capacity and queue.held_bytes + size <= queue.max_bytes
end

-- Drops the earlier messages that the batch pushes out of a queue, which can be any number, and
-- marks the new ones that did so. Returns false if there are more than one call may drop.
local function make_room(queue, target)
  local count, bytes = 0, 0
  for _, message in ipairs(messages_of(target)) do
    if fits_beside_held(queue, message.size) then
      count, bytes = count + 1, bytes + message.size
      while depth(queue) + count > queue.capacity or queue_bytes(queue) + bytes > queue.max_bytes do
        if target.pushed[message] and not may_drop_more() then
          return false
        elseif not drop_oldest(queue) then
          return true
        end
        target.pushed[message] = true
      end
    end
  end
  return true
end

for at, target in ipairs(plan.targets) do
  local queue = target.queue
  target.pushed = {}
  target.fits = queue and depth(queue) + target.count <= queue.capacity
    and queue_bytes(queue) + target.bytes <= queue.max_bytes
  if queue and not target.fits and queue.overflow == 'drop-oldest' and not make_room(queue, target) then
    for cleared = 1, at do
      if plan.targets[cleared].queue then
        commit(plan.targets[cleared].queue)
      end
    end
    return reply({ 'again', '', '' })
  end
end

-- Stores the messages from `first` on, and neighbours in a pack together.
local function append_each(queue, messages, first)
  for i = first, #messages do
    local message, following = messages[i], messages[i + 1]
    if not following or following.pack ~= message.pack or following.at ~= message.at + 1 then
      append(queue, message.pack, messages[first].at, message.at)
      first = i + 1
    end
  end
end

-- Returns the messages for which the queue was full, and those that no wait could make room for.
local function offer_each(queue, target)
  local full, too_large, drops = {}, {}, queue.overflow == 'drop-oldest'
  local refusing = target.blocked and not drops
  -- The queue has taken `taken`, and dropped those before `first` again. No others are left to drop.
  local taken, first, bytes = {}, 1, 0
  local room, room_bytes = queue.capacity - depth(queue), queue.max_bytes - queue_bytes(queue)
  local function has_room_for(message)
    return #taken - first + 1 < room and bytes + message.size <= room_bytes
  end
  for _, message in ipairs(messages_of(target)) do
    local stores = not refusing and has_room_for(message)
    if queue.overflow == 'wait' and message.size > queue.max_bytes then
      too_large[#too_large + 1] = message
    elseif not stores or target.pushed[message] then
      full[#full + 1] = message
      stores, refusing = drops and fits_beside_held(queue, message.size), not drops
      while stores and taken[first] and not has_room_for(message) do
        first, bytes = first + 1, bytes - taken[first].size
      end
    end
    if stores then
      taken[#taken + 1], bytes = message, bytes + message.size
    end
  end
  append_each(queue, taken, first)
  local count = #taken - first + 1
  queue.enqueued = queue.enqueued + (drops and target.count or count)
  queue.dropped = queue.dropped + (drops and target.count - count or 0)
  queue.rejected = queue.rejected + (queue.overflow == 'reject' and #full or #too_large)
  return full, too_large
end

local exceptions, is_whole = {}, not plan.partial
local function except(target, overflow, messages)
  is_whole = is_whole and not (overflow == 'wait' and messages[1])
  local numbers = {}
  for i, message in ipairs(messages) do
    numbers[i] = message.number
  end
  exceptions[#exceptions + 1] = numbers[1] and { queue = target.name, overflow = overflow, messages = numbers }
end

for _, target in ipairs(plan.targets) do
  local queue = target.queue
  if target.fits and not target.blocked then
    for _, number in ipairs(target.packs) do
      append(queue, packs[number], 1, packs[number].count)
    end
    queue.enqueued = queue.enqueued + target.count
    commit(queue)
  elseif queue then
    local full, too_large = offer_each(queue, target)
    except(target, queue.overflow, full)
    except(target, 'reject', too_large)
    commit(queue)
  elseif target.counted then
    except(target, nil, messages_of(target))
  end
end
exceptions = #exceptions > 0 and cjson.encode(exceptions) or '[]'
-- A batch that follows none shows that the caller is done with all before it.
call('HSET', client_key, 'sequence', ARGV[3], 'oldest', plan.follows and known[2] or ARGV[3],
  answer_field(sequence), cmsgpack.pack(sequence, is_whole, ARGV[5], exceptions))
return reply({ 'stored', '', exceptions })
