-- Reads shared records.
--
-- ARGV[3]  the key of one; without it, all
-- Returns their keys and values.

check_reader()
local shared_key = prefix .. 'shared'
if not ARGV[3] then
  return read_reply(call('HGETALL', shared_key))
end
local value = call('HGET', shared_key, ARGV[3])
return read_reply(value and { ARGV[3], value } or {})
