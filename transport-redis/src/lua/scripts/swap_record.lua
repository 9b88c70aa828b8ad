-- Replaces a shared record if it is as expected.
--
-- ARGV[3]  its key
-- ARGV[4]  its `expected` and its `next` value, in JSON, which are null for no record
-- Returns 1 if it was.

check_session()
local shared_key, values = prefix .. 'shared', cjson.decode(ARGV[4])
local current = call('HGET', shared_key, ARGV[3]) or cjson.null
if current ~= values.expected then
  return reply(0)
end
-- The rights of the first format do not allow `HLEN`.
local count = tonumber(call('HGET', meta_key, 'shared')) or 0
local growth = (values.next == cjson.null and 0 or 1) - (current == cjson.null and 0 or 1)
if growth > 0 and count >= MOST_RECORDS then
  refuse('RECORDSFULL')
elseif values.next == cjson.null then
  call('HDEL', shared_key, ARGV[3])
else
  call('HSET', shared_key, ARGV[3], values.next)
end
call('HSET', meta_key, 'shared', math.max(count + growth, 0))
return reply(1)
