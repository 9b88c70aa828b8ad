-- Stores a batch that the caller has routed, once however often it is sent.
--
-- ARGV[3]   the batch's sequence
-- ARGV[4]   the plan, in JSON: see `Plan` in `publishing.rs`
-- ARGV[5]   the caller's own account of the routing, kept for a repeat
-- ARGV[6…]  each message's record
-- Returns a state, the account if this is a repeat, and in JSON the exceptions to it: see
-- `Exception`. The state is 'stored' or 'repeat', or else nothing was stored: 'stale' if the plan
-- is out of date, or 'again' if making room takes another call.

check_session()
local sequence = tonumber(ARGV[3])
local last = tonumber(call('HGET', client_key, 'sequence')) or -1
if sequence == last then
  return reply({ 'repeat', unpack(call('HMGET', client_key, 'routed', 'exceptions')) })
elseif sequence < last then
  refuse('ERR', 'a later batch has overtaken this one')
end

local plan = cjson.decode(ARGV[4])
if not plan.just_read and plan.revision ~= (tonumber(call('HGET', meta_key, 'revision')) or 0) then
  return reply({ 'stale', '', '' })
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
local function strands_a_message()
  local kept = {}
  for _, target in ipairs(plan.targets) do
    for _, i in ipairs(target.queue and target.counted and target.messages or {}) do
      kept[i] = true
    end
  end
  for _, target in ipairs(plan.targets) do
    for _, i in ipairs(not target.queue and target.messages or {}) do
      if target.direct or (target.counted and not kept[i]) then
        return true
      end
    end
  end
end

-- Nor may a plan both miss a queue and pass one over: the one may have taken the other's place.
local function may_miss_a_queue()
  return (tonumber(call('HGET', meta_key, 'bound_at')) or 0) > plan.revision
end

if any_left and (may_miss_a_queue() or strands_a_message()) then
  return reply({ 'stale', '', '' })
end

-- Returns whether there was a ready message to drop.
local function drop_oldest(queue)
  local returned = first_returned(queue)
  local pack = (returned or queue.taken > 0) and read_pack(queue, returned and returned.id or queue.cursor)
  if returned then
    spend_returned(queue, returned)
  else
    local entry = not pack and entry_after(queue.stream, queue.cursor)
    pack = pack or entry and open_pack(entry)
    if not pack then
      write_off_fresh(queue, queue.fresh)
      return false
    end
    local position = first_fresh(queue, pack)
    take_through(queue, pack, position, pack.sizes[position])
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
-- marks the newcomers that did so. Returns false if there are more than one call may drop.
local function clear_way(queue, target)
  local count, bytes = 0, 0
  for _, i in ipairs(target.messages) do
    if fits_beside_held(queue, plan.sizes[i]) then
      count, bytes = count + 1, bytes + plan.sizes[i]
      while depth(queue) + count > queue.capacity or weight(queue) + bytes > queue.max_bytes do
        if target.pushed[i] and not may_drop_more() then
          return false
        elseif not drop_oldest(queue) then
          return true
        end
        target.pushed[i] = true
      end
    end
  end
  return true
end

for at, target in ipairs(plan.targets) do
  target.pushed = {}
  if target.queue and target.queue.overflow == 'drop-oldest' and not clear_way(target.queue, target) then
    for cleared = 1, at do
      if plan.targets[cleared].queue then
        commit(plan.targets[cleared].queue)
      end
    end
    return reply({ 'again', '', '' })
  end
end

-- Queues that take the same messages share the work of packing them.
local packed = {}

local function packs_of(messages)
  local name = cmsgpack.pack(messages)
  if not packed[name] then
    local sizes, texts, all_sizes, words = {}, {}, plan.sizes, ARGV
    for at = 1, #messages do
      sizes[at], texts[at] = all_sizes[messages[at]], words[messages[at] + 5]
    end
    packed[name] = pack_all(sizes, texts)
  end
  return packed[name]
end

-- Returns the messages for which the queue was full, and those that no wait could make room for.
local function offer(queue, target)
  local full, too_large, messages, sizes, pushed = {}, {}, target.messages, plan.sizes, target.pushed
  local drops, waits = queue.overflow == 'drop-oldest', queue.overflow == 'wait'
  local refusing = target.blocked and not drops
  local room, room_bytes = queue.capacity - depth(queue), queue.max_bytes - weight(queue)
  -- The queue has taken `taken[first..last]`, of `bytes`. Only those are left to drop.
  local taken, first, last, bytes = {}, 1, 0, 0
  for at = 1, #messages do
    local i = messages[at]
    local size = sizes[i]
    local stores = not refusing and last - first + 1 < room and bytes + size <= room_bytes
    if waits and size > queue.max_bytes then
      too_large[#too_large + 1] = i
    elseif not stores or pushed[i] then
      full[#full + 1] = i
      stores, refusing = drops and fits_beside_held(queue, size), not drops
      while stores and first <= last and (last - first + 1 >= room or bytes + size > room_bytes) do
        first, bytes = first + 1, bytes - sizes[taken[first]]
      end
    end
    if stores then
      last, bytes = last + 1, bytes + size
      taken[last] = i
    end
  end
  local count = last - first + 1
  append(queue, packs_of(first == 1 and taken or { unpack(taken, first, last) }), count, bytes)
  queue.enqueued = queue.enqueued + (drops and #messages or count)
  queue.dropped = queue.dropped + (drops and #messages - count or 0)
  queue.rejected = queue.rejected + (queue.overflow == 'reject' and #full or #too_large)
  commit(queue)
  return full, too_large
end

local exceptions = {}
local function except(target, overflow, messages)
  if #messages > 0 then
    exceptions[#exceptions + 1] = { queue = target.name, overflow = overflow, messages = messages }
  end
end

for _, target in ipairs(plan.targets) do
  if target.queue then
    local full, too_large = offer(target.queue, target)
    except(target, target.queue.overflow, full)
    except(target, 'reject', too_large)
  elseif target.counted then
    except(target, nil, target.messages)
  end
end
exceptions = #exceptions > 0 and cjson.encode(exceptions) or '[]'
call('HSET', client_key, 'sequence', ARGV[3], 'routed', ARGV[5], 'exceptions', exceptions)
return reply({ 'stored', '', exceptions })
