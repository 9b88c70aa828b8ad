-- Reads the counts by topic.
--
-- Returns the publishes and the unrouted publishes: of all other topics, and then by topic.

check_reader()
local other = call('HMGET', meta_key, 'other_published', 'other_unrouted')
return read_reply({
  other[1] or 0, other[2] or 0,
  call('HGETALL', prefix .. 'published'), call('HGETALL', prefix .. 'unrouted'),
})
