-- Reads the specs of some queues.
--
-- ARGV[3]  the queues, in JSON
-- Returns each one's spec, which is empty if there is no such queue.

-- Without a session the caller cannot tell a deleted queue from a lost one.
if connection == 0 then
  refuse('NOREPLICAS')
end
check_session()
local specs = {}
for i, name in ipairs(cjson.decode(ARGV[3])) do
  specs[i] = read_spec(name)
end
return read_reply(specs)
