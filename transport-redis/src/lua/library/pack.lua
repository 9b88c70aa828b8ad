-- A stream entry is a pack: the messages that came together, so that no command and no string is
-- spent on a single one. A message is named by its entry's id and its position there, from 1.
--
-- The field `messages` has their records, one after another. `index` has two MessagePack arrays:
-- what each counts for in byte limits, and the length of its record.

-- A message that is still needed keeps its whole pack in memory, so packs are small.
local PACK_BYTES = 16384

local function is_index(sizes, lengths, text)
  if type(sizes) ~= 'table' or type(lengths) ~= 'table' or #sizes < 1 or #sizes > PACK_MESSAGES then
    return false
  end
  local type, total = type, 0
  for at = 1, #sizes do
    local size, length = sizes[at], lengths[at]
    if type(size) ~= 'number' or type(length) ~= 'number'
      or size % 1 ~= 0 or length % 1 ~= 0 or size < 0 or size > length then
      return false
    end
    total = total + length
  end
  return total == #text
end

-- An entry of another shape becomes one record that no consumer can read, and so a dead letter.
local function open_pack(entry)
  local fields = entry[2]
  local text = fields[1] == 'index' and fields[3] == 'messages' and fields[4]
  local is_readable, sizes, lengths = pcall(cmsgpack.unpack, fields[2])
  if not (text and is_readable and is_index(sizes, lengths, text)) then
    text = cjson.encode(fields)
    sizes, lengths = { #text }, { #text }
  end
  return { id = entry[1], count = #sizes, sizes = sizes, lengths = lengths, text = text }
end

-- The records at the positions from `first` to `last`.
local function records(pack, first, last)
  if first == 1 and last == pack.count then
    return pack.text
  end
  local lengths, before, through = pack.lengths, 0, 0
  for at = 1, last do
    through = through + lengths[at]
    if at < first then
      before = through
    end
  end
  return string.sub(pack.text, before + 1, through)
end

-- Those messages for a client: see `Row` in `entry.rs`.
local function row(pack, first, last, deliveries)
  return { pack.id, first, deliveries, { unpack(pack.lengths, first, last) }, records(pack, first, last) }
end

-- The `index` and `text` of each entry that it takes to hold these records.
local function pack_all(sizes, texts)
  local packs, first = {}, 1
  while texts[first] do
    local last, bytes, lengths = first, #texts[first], { #texts[first] }
    while texts[last + 1] and #lengths < PACK_MESSAGES and bytes + #texts[last + 1] <= PACK_BYTES do
      last = last + 1
      lengths[last - first + 1], bytes = #texts[last], bytes + #texts[last]
    end
    local index = cmsgpack.pack({ unpack(sizes, first, last) }, lengths)
    local text = first == last and texts[first] or table.concat(texts, '', first, last)
    packs[#packs + 1], first = { index = index, text = text }, last + 1
  end
  return packs
end

local function read_entry(stream, id)
  return call('XRANGE', stream, id, id)[1]
end

local function entry_after(stream, id)
  return call('XRANGE', stream, '(' .. id, '+', 'COUNT', 1)[1]
end

-- Calls `visit(pack)` for each entry from the bound `from` on, for as long as it answers with the
-- messages and bytes that it still wants. Returns whether it came to the end.
local function each_pack(stream, from, visit)
  local count = 1
  while true do
    local entries, pack, messages, bytes = call('XRANGE', stream, from, '+', 'COUNT', count)
    for _, entry in ipairs(entries) do
      pack = open_pack(entry)
      messages, bytes = visit(pack)
      if messages <= 0 or bytes <= 0 then
        return false
      end
    end
    if #entries < count then
      return true
    end
    -- Redis cannot read by bytes, so each read is a cautious guess from the last entry.
    from = '(' .. pack.id
    count = math.ceil(math.min(2 * count, 16, messages / pack.count, bytes / #pack.text))
  end
end

-- The last position of the run that starts at `first`, has at most `messages`, and ends with the one
-- that reaches `bytes`. Also returns the run's bytes.
local function fitting(pack, first, messages, bytes)
  local sizes, last, total = pack.sizes, first - 1, 0
  for at = first, math.min(pack.count, last + messages) do
    last, total = at, total + sizes[at]
    if total >= bytes then
      break
    end
  end
  return last, total
end

-- A message's name as text that sorts in stored order.
local function sortable(id, position)
  local time, serial = string.match(id, '(%d+)-(%d+)')
  return string.rep('0', 20 - #time) .. time .. string.rep('0', 20 - #serial) .. serial
    .. string.format('%03d', position)
end
