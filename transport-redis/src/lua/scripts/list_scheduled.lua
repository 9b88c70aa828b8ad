-- Reads a page of scheduled messages.
--
-- ARGV[3]  the queue
-- ARGV[4]  the due time of the message to start behind
-- ARGV[5]  its serial
-- ARGV[6]  the most to return
-- Returns each one's due time, serial, record, attempts and reason.

check_reader()
local queue, rows = get_queue(ARGV[3]), {}
local most = tonumber(ARGV[6])
for i, entry in ipairs(most > 0 and with_timing().read_schedule(queue, ARGV[4] + 0, ARGV[5] + 0, most) or {}) do
  local failure = entry.origin.failure or {}
  rows[i] = { entry.due, entry.serial, entry.record, failure.attempts or false, failure.reason or false }
end
return read_reply(rows)
