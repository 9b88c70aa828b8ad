-- Moves a session to a new connection, if nothing has happened to it.
--
-- ARGV[3…5]  see `session.lua`
-- ARGV[6]  the epoch that the client knows
-- ARGV[7]  the steps that the client has seen
-- ARGV[8]  the connection on which it saw them
-- ARGV[9]  the handouts that it has heard of
-- Returns 'resumed', 'lapsed', 'lost', or 'forgotten' if nothing is left to tell which of the last
-- two it is. This is no step, lest repeating it hide a loss.

local epoch = check_format()
check_not_superseded()
local record = call('HMGET', client_key, 'steps', 'live', 'connection', 'handouts')
local steps = tonumber(record[1])
-- A replaced master can have more steps than its successor, but never knew the later connection.
local is_behind = steps
  and (steps < tonumber(ARGV[7]) or (tonumber(record[3]) or 0) < tonumber(ARGV[8])
    or (tonumber(record[4]) or 0) < tonumber(ARGV[9]))

if epoch ~= ARGV[6] or is_behind then
  return reply('lost', 0)
elseif not steps then
  return reply('forgotten', 0)
end
follow_clock()
if not (record[2] and is_in_time()) then
  return reply('lapsed', 0)
end
call('HSET', client_key, 'connection', connection)
keep_alive()
return reply('resumed', steps)
