-- Adds a client's publishes to the counts by topic, once however often they are sent.
--
-- ARGV[3]   the report's number
-- ARGV[4]   the publishes to topics that the client does not count by name
-- ARGV[5]   how many of those were unrouted
-- ARGV[6]   in JSON, for each topic: its text, its publishes, and how many were unrouted
-- ARGV[7]   if ARGV[5] is not 0, the last of those topics

check_session()
if call('HGET', client_key, 'report') == ARGV[3] then
  return reply(0)
end
call('HSET', client_key, 'report', ARGV[3])

local published_key, unrouted_key = prefix .. 'published', prefix .. 'unrouted'

local function count_as_other(published, unrouted, topic)
  if unrouted ~= '0' then
    call('HSET', meta_key, 'other_unrouted_topic', topic)
  end
  call('HINCRBY', meta_key, 'other_published', published)
  call('HINCRBY', meta_key, 'other_unrouted', unrouted)
end

local function take_row(rows)
  return (tonumber(call('HGET', meta_key, rows)) or 0) < COUNTED_TOPICS
    and call('HINCRBY', meta_key, rows, 1)
end

count_as_other(ARGV[4], ARGV[5], ARGV[7])
for _, row in ipairs(cjson.decode(ARGV[6])) do
  local topic, published, unrouted = row[1], digits(row[2]), digits(row[3])
  if call('HGET', published_key, topic) or take_row(unrouted == '0' and 'routed_rows' or 'unrouted_rows') then
    call('HINCRBY', published_key, topic, published)
    call('HINCRBY', unrouted_key, topic, unrouted)
  else
    count_as_other(published, unrouted, topic)
  end
end
return reply(0)
