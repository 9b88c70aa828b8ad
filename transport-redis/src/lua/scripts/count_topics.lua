-- Adds a client's publishes to the counts by topic, once however often they are sent.
--
-- ARGV[3]   the report's number
-- ARGV[4]   the publishes to topics that the client does not count by name
-- ARGV[5]   how many of those were unrouted
-- ARGV[6]   in JSON, for each topic: its text, its publishes, and how many were unrouted
-- ARGV[7]   in JSON, the last few of those topics that were unrouted

check_session()
if call('HGET', client_key, 'report') == ARGV[3] then
  return reply(0)
end
call('HSET', client_key, 'report', ARGV[3])

local published_key, unrouted_key = prefix .. 'published', prefix .. 'unrouted'

local latest = ARGV[5] ~= '0' and cjson.decode(ARGV[7]) or {}

-- As `note_latest` in core's `topic_counts.rs`.
local function save_latest()
  local all, kept, is_kept = cmsgpack.unpack(call('HGET', meta_key, 'other_unrouted_topics') or '') or {}, {}, {}
  for _, topic in ipairs(latest) do
    all[#all + 1] = topic
  end
  for i = #all, 1, -1 do
    if #kept < LATEST_UNROUTED and not is_kept[all[i]] then
      table.insert(kept, 1, all[i])
      is_kept[all[i]] = true
    end
  end
  call('HSET', meta_key, 'other_unrouted_topics', cmsgpack.pack(kept))
end

local function count_as_other(published, unrouted)
  call('HINCRBY', meta_key, 'other_published', published)
  call('HINCRBY', meta_key, 'other_unrouted', unrouted)
end

local function take_row(rows)
  return (tonumber(call('HGET', meta_key, rows)) or 0) < COUNTED_TOPICS
    and call('HINCRBY', meta_key, rows, 1)
end

count_as_other(ARGV[4], ARGV[5])
for _, row in ipairs(cjson.decode(ARGV[6])) do
  local topic, published, unrouted = row[1], digits(row[2]), digits(row[3])
  if call('HGET', published_key, topic) or take_row(unrouted == '0' and 'routed_rows' or 'unrouted_rows') then
    call('HINCRBY', published_key, topic, published)
    call('HINCRBY', unrouted_key, topic, unrouted)
  else
    count_as_other(published, unrouted)
    latest[#latest + 1] = unrouted ~= '0' and topic or nil
  end
end
if latest[1] then
  save_latest()
end
return reply(0)
