-- The start of every script: who is calling, where the keys are, and how to answer.
--
-- KEYS[1]  the exchange's `meta` hash. All other keys share its prefix, and so its hash slot.
-- KEYS[2]  a key that never exists. A cluster runs no call that misses a key while its slot moves,
--          which keeps the scripts from seeing half of the keys that they do not declare.
-- ARGV[1]  the client's id
-- ARGV[2]  the number of the client's connection, which rises with each attempt to connect, or 0 if
--          it has no session
--
-- Names in capitals that no file defines are put in front by `mod.rs`.

local call = redis.call
local meta_key = KEYS[1]
local prefix = string.sub(meta_key, 1, -#'meta' - 1)

-- The name comes last, so it needs no escaping.
local function key(kind, name)
  return prefix .. kind .. ':' .. name
end

local client, connection = ARGV[1], tonumber(ARGV[2])
local client_key = key('client', client)
local sessions_key = prefix .. 'sessions'

-- Ends the script. Nothing is rolled back, so this comes before any write.
local function refuse(code, detail)
  error(redis.error_reply(code .. ' ' .. (detail or 'refused')))
end

-- The exchange's, once it has been checked: its format, and its list of shards if it has several.
local format, shards

-- Returns the exchange's epoch, if it has been used before.
local function check_format()
  local meta = call('HMGET', meta_key, 'format', 'epoch', 'shards')
  format, shards = meta[1] or FIRST_FORMAT, meta[3]
  if format ~= FIRST_FORMAT and format ~= LATEST_FORMAT then
    refuse('FORMAT', format)
  end
  return meta[2]
end

-- These return the tables `timing` and `lanes` of the files in those folders. Defining functions takes
-- time, so they are defined only in a call that needs one.
local with_timing, with_lanes

-- A command from a replaced connection, or from a session that is over, must do nothing.
local function check_session()
  local epoch = check_format()
  local record = call('HMGET', client_key, 'connection', 'live')
  if not epoch or tonumber(record[1]) ~= connection or not record[2] then
    refuse('NOSESSION')
  end
end

-- A client that could begin no session may still read.
local function check_reader()
  if connection == 0 then
    check_format()
  else
    check_session()
  end
end

local function now_micros()
  local time = call('TIME')
  return time[1] * 1000000 + time[2]
end

local function now_millis()
  return math.floor(now_micros() / 1000)
end

-- Left to itself, Lua writes a long number with an exponent.
local function digits(number)
  return string.format('%.0f', number)
end

-- Calls a command with any number of arguments, none included, which `unpack` alone cannot.
local function call_with_all(command, target, list)
  for from = 1, #list, 2048 do
    call(command, target, unpack(list, from, math.min(from + 2047, #list)))
  end
end

-- Things for the caller to log.
local notes = {}

local function note(what, queue, before, after)
  notes[#notes + 1] = { what, queue.name, before, after }
end

-- Every call that writes is a step. A client that returns to fewer steps than it has seen knows that
-- Redis lost writes.
local function reply(result, steps)
  return { steps or call('HINCRBY', client_key, 'steps', 1), notes, result }
end

local function read_reply(result)
  return reply(result, 0)
end
