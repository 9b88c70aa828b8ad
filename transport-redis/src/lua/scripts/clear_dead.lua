-- Removes a page of dead letters, oldest first, or moves them to the tail of their queue.
--
-- ARGV[3]   the queue
-- ARGV[4]   'purge' or 'redrive'
-- ARGV[5]   'all' or 'chosen'
-- ARGV[6…]  the numbers of the chosen, in order. For all: the last number to take, or none to take
--           those there now.
-- Returns how many went, the newest one's number, and 'done', 'full', or 'more' to be called again.

check_session()
local queue, redrives, all = get_queue(ARGV[3]), ARGV[4] == 'redrive', ARGV[5] == 'all'
local stream = key('dead', queue.name)
local count, bytes = 0, 0

local function finish(state)
  commit(queue)
  return reply({ count, queue.last_dead, state })
end

if all and not redrives then
  count, queue.dead, queue.dead_bytes = call('XLEN', stream), 0, 0
  call('UNLINK', stream)
  return finish('done')
end

local chosen = 5
local function next_letter()
  if all then
    return call('XRANGE', stream, '-', ARGV[6] or '+', 'COUNT', 1)[1]
  end
  while chosen < #ARGV do
    chosen = chosen + 1
    local letter = read_entry(stream, ARGV[chosen])
    if letter then
      return letter
    end
  end
end

for letter in next_letter do
  local pack = open_pack(letter)
  local size = size_of(pack, 1, 1)
  if redrives then
    if not has_room(queue, size) then
      return finish('full')
    end
    if letter[2][11] == 'ttl' then
      with_timing().redrive(queue, pack, letter[2][12])
    else
      append(queue, pack, 1, 1)
    end
    queue.redriven = queue.redriven + 1
  end
  remove_letter(queue, letter)
  count, bytes = count + 1, bytes + size
  if count >= BATCH_MESSAGES or bytes >= BATCH_BYTES then
    return finish('more')
  end
end
return finish('done')
