-- What a queue does with the messages of a batch that it has no room for, or not for all of them.

local function is_over_bounds(queue, messages, bytes)
  return queue_messages(queue) + messages > queue.capacity or queue_bytes(queue) + bytes > queue.max_bytes
end

-- Returns whether there was a ready message to drop. With priorities, it spares the lanes before `from_lane`.
local function drop_oldest(queue, from_lane)
  local returned = first_returned(queue, 'to_drop')
  if queue.lanes > 0 and (not returned or returned.lane < (from_lane or 0)) then
    return false
  end
  local pack = returned and read_pack(queue, returned.id)
  if returned then
    remove_returned(queue, returned)
  else
    pack = first_fresh_pack(queue)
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

-- Scheduled messages cannot be dropped either.
local function fits_beside_held(queue, size, others)
  return queue.held + queue.scheduled + (others or 0) < queue.capacity
    and queue.held_bytes + queue.scheduled_bytes + size <= queue.max_bytes
end

-- Drops the earlier messages that the batch pushes out of a queue, which can be any number, and
-- marks the new ones that did so. Returns false if there are more than one call may drop.
local function make_room(queue, target, messages)
  local count, bytes, lowest_lane = 0, 0, 0
  for _, message in ipairs(messages) do
    if fits_beside_held(queue, message.size) then
      count, bytes = count + 1, bytes + message.size
      if queue.lanes > 0 and queue.partitions == 0 then
        lowest_lane = math.max(lowest_lane, with_lanes().lane_of(queue, message.pack, message.at))
      end
      while is_over_bounds(queue, count, bytes) do
        if target.pushed[message] and not may_drop_more() then
          return false
        elseif not drop_oldest(queue, not is_over_bounds(queue, 0, 0) and lowest_lane) then
          return true
        end
        target.pushed[message] = true
      end
    end
  end
  return true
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
  local room, room_bytes = queue.capacity - queue_messages(queue), queue.max_bytes - queue_bytes(queue)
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
