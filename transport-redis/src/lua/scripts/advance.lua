-- Takes a step with what has fallen due or expired, so that a look at the queues is up to date.

check_session()
if format ~= LATEST_FORMAT then
  return read_reply(0)
end
with_timing().advance_all()
return reply(0)
