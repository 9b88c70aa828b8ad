-- A stream entry is a pack: the messages that came together, so that no command and no string is
-- spent on a single one. A message is named by its entry's id and its position there, from 1.
--
-- The field `messages` has their records, one after another. `index` has a mark before the first
-- and behind each: two running totals, of what they count for in byte limits and of the records'
-- lengths. Any run of them is therefore measured, or cut out, without a loop.

local MARK_BYTES = 8

local unpack_struct = struct.unpack

local function mark(pack, position)
  return unpack_struct('>I4I4', pack.index, MARK_BYTES * position + 1)
end

local function new_pack(index, text, id)
  return { id = id, count = #index / MARK_BYTES - 1, index = index, text = text }
end

-- What the messages at the positions from `first` to `last` count for.
local function size_of(pack, first, last)
  return unpack_struct('>I4', pack.index, MARK_BYTES * last + 1) - unpack_struct('>I4', pack.index, MARK_BYTES * (first - 1) + 1)
end

local function is_sound(pack)
  local count = pack.count
  if count % 1 ~= 0 or count < 1 or count > PACK_MESSAGES then
    return false
  end
  local _, start = mark(pack, 0)
  local _, through = mark(pack, count)
  return through - start == #pack.text
end

-- An entry of another shape becomes one record that no consumer can read, and so a dead letter.
local function open_pack(entry)
  local fields = entry[2]
  local pack = fields[1] == 'index' and fields[3] == 'messages' and new_pack(fields[2], fields[4], entry[1])
  if pack and is_sound(pack) then
    -- See `expiry.lua`. Setting a field that is not there makes Lua build the table anew, even to nil.
    local lifetime = fields[5] == 'lifetime' and select(2, pcall(cmsgpack.unpack, fields[6]))
    if type(lifetime) == 'table' then
      pack.lifetime = lifetime
    end
    return pack
  end
  local text = cjson.encode(fields)
  return new_pack(struct.pack('>I4I4I4I4', 0, 0, #text, #text), text, entry[1])
end

-- The index and the text of a pack of those messages alone.
local function cut(pack, first, last)
  if first == 1 and last == pack.count then
    return pack.index, pack.text
  end
  local _, start = mark(pack, 0)
  local _, before = mark(pack, first - 1)
  local _, through = mark(pack, last)
  return string.sub(pack.index, MARK_BYTES * (first - 1) + 1, MARK_BYTES * (last + 1)),
    string.sub(pack.text, before - start + 1, through - start)
end

-- Those messages for a client: see `Row` in `entry.rs`.
local function row(pack, first, last, deliveries, history)
  local index, text = cut(pack, first, last)
  return { pack.id, first, deliveries, index, text, history or false }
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
    count = math.ceil(math.min(2 * count, 4, messages / pack.count, bytes / #pack.text))
  end
end

-- The last position of the run that starts at `first`, has at most `messages`, and ends with the one
-- that reaches `bytes`. Also returns the run's bytes.
local function fitting(pack, first, messages, bytes)
  local last = math.min(pack.count, first + messages - 1)
  if last > first and size_of(pack, first, last - 1) >= bytes then
    last = first
    while size_of(pack, first, last) < bytes do
      last = last + 1
    end
  end
  return last, size_of(pack, first, last)
end

-- A message's name as text that sorts in stored order.
local function sortable(id, position)
  local time, serial = string.match(id, '(%d+)-(%d+)')
  return string.rep('0', 20 - #time) .. time .. string.rep('0', 20 - #serial) .. serial
    .. string.format('%03d', position)
end
