-- Reads a page of dead letters.
--
-- ARGV[3]  the queue
-- ARGV[4]  the number to start behind
-- ARGV[5]  the most to return
-- Returns each one's id, record, reason, attempts and time.

check_reader()
local stream = key('dead', get_queue(ARGV[3]).name)
local letters, bytes, after = {}, 0, ARGV[4] .. '-0'
while #letters < tonumber(ARGV[5]) and bytes < BATCH_BYTES do
  local letter = entry_after(stream, after)
  if not letter then
    break
  end
  local fields = letter[2]
  after, bytes = letter[1], bytes + letter_size(letter)
  letters[#letters + 1] = { after, fields[4], fields[6], fields[8], fields[10] }
end
return read_reply(letters)
