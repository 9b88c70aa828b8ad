-- Reads the counts by topic.
--
-- Returns the publishes and the unrouted publishes: of all other topics, and then by topic. After
-- them come the last other topics that were unrouted, and the milliseconds since state was found lost.

check_reader()
local other = call('HMGET', meta_key, 'other_published', 'other_unrouted', 'other_unrouted_topics', 'state_lost')
return read_reply({
  other[1] or 0, other[2] or 0,
  call('HGETALL', prefix .. 'published'), call('HGETALL', prefix .. 'unrouted'),
  cmsgpack.unpack(other[3] or '') or {}, tonumber(other[4]) and math.max(now_millis() - other[4], 0) or false,
})
