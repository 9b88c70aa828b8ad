-- Copies of the indexes of large entries, by which a trade hands those out without reading them.
--
-- Lua hashes every byte that it reads, so the consumer reads such an entry itself. The stream `indexes`
-- has each copy under the number of messages that entered the queue before its entry. A copy is only a
-- hint: old clients keep none, and it is used only if it fits what the queue is now. Whatever makes a
-- message fresh without counting it as entered must forget the copies, since their numbers then shift.

-- Less is cheaper to hash than to look up, or makes so many messages that a second round trip shows.
local LARGE_ENTRY_BYTES, LARGE_MESSAGE_BYTES = 8192, 1024

local function count_before_fresh(queue)
  return queue.enqueued + queue.redriven - queue.fresh
end

-- For `packs` that were just stored, and so end the fresh messages, unless they were handed out.
local function copy_indexes(queue, packs)
  local first_fresh_at, at = count_before_fresh(queue), queue.enqueued + queue.redriven
  for _, pack in ipairs(packs) do
    at = at - pack.count
  end
  for _, pack in ipairs(packs) do
    if at + pack.count > first_fresh_at and #pack.text >= math.max(LARGE_ENTRY_BYTES, LARGE_MESSAGE_BYTES * pack.count) then
      if not has_indexes(queue) then
        queue.extra_keys = (queue.extra_keys and queue.extra_keys .. ' ' or '') .. 'indexes'
        call('HSET', key('queue', queue.name), 'extra_keys', queue.extra_keys)
      end
      local oldest = digits(math.max(first_fresh_at - PACK_MESSAGES, 0))
      local added = redis.pcall('XADD', key('indexes', queue.name), 'MINID', oldest, digits(at) .. '-1', pack.id, pack.index)
      if type(added) ~= 'string' then
        -- The queue's counters have begun again.
        forget_indexes(queue)
      end
    end
    at = at + pack.count
  end
end

-- As `each_pack` for the fresh messages, with packs that have no text, as far as there are copies.
-- Returns whether `visit` wants more.
local function each_indexed(queue, visit)
  local AT_ONCE = 32
  while queue.fresh > 0 and has_indexes(queue) do
    local copies = call('XRANGE', key('indexes', queue.name), digits(math.max(count_before_fresh(queue) - queue.taken, 0)), '+', 'COUNT', AT_ONCE)
    for _, copy in ipairs(copies) do
      local id, index = unpack(copy[2])
      local is_next = queue.fresh > 0 and copy[1] == digits(count_before_fresh(queue) - queue.taken) .. '-1'
        and (queue.taken > 0 and id == queue.cursor or queue.taken == 0 and sortable(id, 0) > sortable(queue.cursor, 0))
        and not call('XRANGE', queue.stream, fresh_bound(queue), '(' .. id, 'COUNT', 1)[1]
      if not is_next then
        return true
      end
      local messages, bytes = visit(new_pack(index, '', id))
      if messages <= 0 or bytes <= 0 then
        return false
      elseif queue.fresh == 0 then
        forget_indexes(queue)
      end
    end
    if #copies < AT_ONCE then
      break
    end
  end
  return true
end
