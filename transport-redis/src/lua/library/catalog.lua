-- Which queues there are, and which changed when.
--
-- Each change to a queue's spec takes the exchange's next revision. `revisions` has every queue,
-- and the last few deleted ones, by its latest, so a client fetches only what it has not seen.

local catalog_key, specs_key, is_copy = meta_key, prefix .. 'specs', false
local revisions_key, deleted_key, stamps_key = prefix .. 'revisions', prefix .. 'deleted', prefix .. 'stamps'

-- So many deletions are remembered, and as many stamps.
local REMEMBERED = 1024

-- Returns it with its revision.
local function latest_stamp()
  local last = call('ZRANGE', stamps_key, -1, -1, 'WITHSCORES')
  return last[1] or 0, tonumber(last[2])
end

-- A shard names each state of its catalog by the time, since revisions repeat after lost state.
local function stamp(revision)
  if not shards or is_copy then
    return
  end
  local last, stamped = latest_stamp()
  if stamped ~= revision then
    call('ZADD', stamps_key, digits(revision), digits(math.max(now_micros(), last + 1)))
    if call('ZCARD', stamps_key) > REMEMBERED then
      call('ZPOPMIN', stamps_key)
    end
  end
end

local function take_revision(name)
  local revision = call('HINCRBY', catalog_key, 'revision', 1)
  call('ZADD', revisions_key, digits(revision), name)
  stamp(revision)
  return revision
end

-- The latest revision, and that of the last change in `revisions`. They differ only if one of the two
-- keys went missing.
local function latest_revisions()
  local last = call('ZRANGE', revisions_key, -1, -1, 'WITHSCORES')[2]
  return tonumber(call('HGET', catalog_key, 'revision')) or 0, tonumber(last) or 0
end

-- Lists every queue anew if need be, and has all clients start again.
local function repair_revisions()
  local latest, listed = latest_revisions()
  if latest == listed then
    return stamp(latest)
  end
  latest = math.max(latest, listed)
  call('HSET', catalog_key, 'revision', digits(latest + 1), 'horizon', digits(latest + 1))
  -- A deleted queue, so that the list has the latest revision even if there is no other.
  call('ZADD', revisions_key, digits(latest + 1), '~')
  stamp(latest + 1)
  local specs = call('HGETALL', specs_key)
  for i = 1, #specs, 2 do
    take_revision(specs[i])
  end
end

local function revise(name)
  repair_revisions()
  return take_revision(name)
end

-- A client that is behind the horizon may have missed a deletion, and starts again.
local function remember_deletion(name)
  call('ZADD', deleted_key, digits(revise(name)), name)
  if call('ZCARD', deleted_key) > REMEMBERED then
    local oldest = call('ZPOPMIN', deleted_key)
    call('ZREM', revisions_key, oldest[1])
    call('HSET', catalog_key, 'horizon', digits(oldest[2]))
  end
end

-- Calls `visit(name)` for the next `count` queues by revision. Returns the revision to go on from,
-- or 0 at the end.
local function each_revised(after, count, visit)
  local page = call('ZRANGE', revisions_key, '(' .. after, '+inf', 'BYSCORE', 'LIMIT', 0, count, 'WITHSCORES')
  for i = 1, #page, 2 do
    visit(page[i])
  end
  return #page == 2 * count and tonumber(page[#page]) or 0
end

-- The spec of a queue, or '' if there is none.
local function read_spec(name)
  local spec = call('HGET', specs_key, name)
  if not (spec or is_copy) and call('HGET', key('queue', name), 'capacity') then
    refuse('DAMAGED', cjson.encode(name))
  end
  return spec or ''
end

-- Each queue that has changed after a revision, with its spec. Also returns what `each_revised` does.
local function changes_after(revision, count)
  local changes = {}
  local go_on_from = each_revised(revision, count, function(name)
    changes[#changes + 1] = { name, read_spec(name) }
  end)
  return changes, go_on_from
end
