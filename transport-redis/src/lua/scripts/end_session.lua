-- Ends the caller's session.
--
-- ARGV[3]  1 if the client will not be back
-- Returns 1 when it is done, or 0 to be called again.

check_format()
check_not_superseded()
local done = end_session(client)
if done and ARGV[3] == '1' then
  call('UNLINK', client_key)
  call('ZREM', records_key, client)
end
return reply(done and 1 or 0, 0)
