-- Which queues there are, and which changed when.
--
-- Each change to a queue's spec takes the exchange's next revision. `revisions` has every queue,
-- and the last few deleted ones, by its latest, so a client fetches only what it has not seen.

local specs_key, revisions_key = prefix .. 'specs', prefix .. 'revisions'

local function take_revision(name)
  local revision = call('HINCRBY', meta_key, 'revision', 1)
  call('ZADD', revisions_key, digits(revision), name)
  return revision
end

-- The latest revision, and that of the last change in `revisions`. They differ only if one of the two
-- keys went missing.
local function latest_revisions()
  local last = call('ZRANGE', revisions_key, -1, -1, 'WITHSCORES')[2]
  return tonumber(call('HGET', meta_key, 'revision')) or 0, tonumber(last) or 0
end

-- Lists every queue anew if need be, and has all clients start again.
local function repair_revisions()
  local latest, listed = latest_revisions()
  if latest == listed then
    return
  end
  latest = math.max(latest, listed)
  call('HSET', meta_key, 'revision', digits(latest + 1), 'horizon', digits(latest + 1))
  -- A deleted queue, so that the list has the latest revision even if there is no other.
  call('ZADD', revisions_key, digits(latest + 1), '~')
  local specs = call('HGETALL', specs_key)
  for i = 1, #specs, 2 do
    take_revision(specs[i])
  end
end

local function revise(name)
  repair_revisions()
  return take_revision(name)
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
  if not spec and call('HGET', key('queue', name), 'capacity') then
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
