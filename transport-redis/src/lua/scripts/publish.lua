-- Stores a batch that the caller has routed, or a part of it, once however often it is sent.
--
-- ARGV[3]   the batch's sequence
-- ARGV[4]   the plan, in JSON: see `Plan` in `plan.rs`
-- ARGV[5]   its account, likewise
-- ARGV[6]   its destinations, likewise
-- ARGV[7…]  each pack's index, its text, and in JSON the numbers of its messages in the batch
-- Returns `Reply` of `publishing.rs` in JSON. If the plan was out of date, it may add the latest
-- revision and the changes up to that.

check_session()
local sequence, plan, account = tonumber(ARGV[3]), cjson.decode(ARGV[4]), ARGV[5]
local news = false

local function answer(state, fields)
  fields = fields or {}
  fields.state = state
  return reply({ cjson.encode(fields), news })
end

local function stored(exceptions, incomplete, account)
  return '{"state":"stored","exceptions":[' .. exceptions .. '],"incomplete":' .. tostring(incomplete)
    .. (account and ',"account":' .. account or '') .. '}'
end

local function answer_field(of)
  return 'answer:' .. of % BATCHES_IN_FLIGHT
end

-- Returns whether that batch was stored whole, and its answer, if it was stored.
local function earlier_answer(wanted)
  local of, is_whole, text = cmsgpack.unpack(call('HGET', client_key, answer_field(wanted)) or '')
  if of == wanted then
    return is_whole, text
  end
end

local known = call('HMGET', client_key, 'sequence', 'oldest', 'part')
local _, first_answer = earlier_answer(sequence)
if first_answer and sequence >= (tonumber(known[2]) or 0) then
  return reply({ first_answer, false })
elseif sequence <= (tonumber(known[1]) or -1) then
  refuse('ERR', 'a later batch has overtaken this one')
elseif plan.follows and not earlier_answer(plan.follows) then
  return answer('skipped')
end

-- What earlier calls have stored of this batch.
local part = known[3] and cmsgpack.unpack(known[3])
if not (part and part.sequence == sequence) then
  part = { sequence = sequence, count = plan.count, is_whole = not plan.partial, exceptions = {}, incomplete = false }
end
if plan.after ~= part.through or plan.count ~= part.count then
  return answer('more', { through = part.through, count = part.count })
end

-- Redis looks at its memory only before a script, which can then write any amount.
local function is_too_much()
  local SLACK = 4 * 2 ^ 20
  local info = plan.bytes > SLACK and redis.acl_check_cmd('INFO') and redis.pcall('INFO', 'memory')
  local limit = type(info) == 'string' and tonumber(string.match(info, 'maxmemory:(%d+)')) or 0
  return limit > 0 and string.match(info, 'used_memory:(%d+)') + plan.bytes > limit + math.max(SLACK, limit / 16)
end

if not part.through then
  local is_held, is_overdue, gone = find_restoring()
  call_with_all('ZREM', restoring_key, gone)
  if is_held then
    refuse('RESTORING')
  end
  part.incomplete = is_overdue
end

for from = 7, #ARGV, 3 do
  local pack = new_pack(ARGV[from], ARGV[from + 1])
  pack.numbers = ARGV[from + 2]
  packs[#packs + 1] = pack
end

-- Returns false if that is too much work, and the client had better read the changes itself.
local function catch_up()
  repair_revisions()
  local meta = call('HMGET', meta_key, 'revision', 'horizon')
  local is_complete = plan.revision >= (tonumber(meta[2]) or 0)
  local rows = cjson.decode(account)
  local changes, go_on_from = changes_after(digits(plan.revision), plan.just_read and -1 or 256)
  if not plan.just_read and (go_on_from > 0 or not is_complete) then
    return false
  end
  local specs = {}
  for _, change in ipairs(changes) do
    specs[change[1]] = change[2]
  end
  for _, name in ipairs(plan.catchers) do
    specs[name] = read_spec(name)
  end
  for _, target in ipairs(not is_complete and plan.targets or {}) do
    specs[target.name] = read_spec(target.name)
  end
  -- Each topic is matched against each pattern, and each message listed for each queue.
  local work = 0
  for _, spec in pairs(specs) do
    work = work + #rows * #spec + 4 * plan.count
  end
  if work > 2 ^ 19 and not plan.just_read then
    return false
  end
  reroute(plan, specs, rows, cjson.decode(ARGV[6]))
  account, news = #rows > 0 and cjson.encode(rows) or account, is_complete and { meta[1], changes }
  return true
end

local is_current = plan.revision == (tonumber(call('HGET', meta_key, 'revision')) or 0)
if not (is_current or catch_up()) then
  return answer('stale')
end

-- Every check comes before any message is stored.
if not part.through and is_too_much() then
  return answer('full')
end
for _, target in ipairs(plan.targets) do
  target.queue = find_queue(target.name) or refuse('DAMAGED', cjson.encode(target.name))
end
if plan.timings and plan.targets[1] then
  with_timing().upgrade()
end

-- Without an `overflow`, they were duplicates.
local function except(target, overflow, messages)
  local ranges = {}
  for _, message in ipairs(messages) do
    local last = ranges[#ranges]
    if last and last[2] == message.number - 1 then
      last[2] = message.number
    else
      ranges[#ranges + 1] = { message.number, message.number }
    end
  end
  if #ranges > 0 then
    part.is_whole = part.is_whole and overflow ~= 'wait'
    table.insert(part.exceptions, cjson.encode({ queue = target.name, overflow = overflow, messages = ranges }))
  end
end

local blocked = {}
for _, name in ipairs(plan.blocked) do
  blocked[name] = true
end

-- The client's bound on the work allows neither for full queues nor for those that were new to it.
local looked_at, cost = 0, 0
local function has_time()
  return looked_at + 4 * entries_added < 16384 and cost < STEP_COST
end

-- Returns nothing if making room takes another call.
local function store(target)
  local queue = target.queue
  if queue.timer > 0 then
    with_timing().advance(queue)
  end
  target.fits = queue_messages(queue) + target.count <= queue.capacity and queue_bytes(queue) + target.bytes <= queue.max_bytes
  target.blocked, target.pushed = blocked[target.name], {}
  local drops, full, too_large, duplicates = queue.overflow == 'drop-oldest'
  if plan.timings or drops and queue.lanes > 0 and not target.fits then
    full, too_large, duplicates = with_timing().offer_each(queue, target, plan.timings or {})
    looked_at = looked_at + 24 * target.count
  elseif target.fits and target.packs and not target.blocked then
    local appended, is_split, waiting, others_wait = {}, splits_packs(queue), find_waiting_consumer(queue)
    for i, number in ipairs(target.packs) do
      local pack = packs[number]
      appended[i], pack.id = pack, append(queue, pack, 1, pack.count, target.lanes and target.lanes[i])
    end
    queue.enqueued = queue.enqueued + target.count
    if waiting then
      hand_over(queue, waiting, others_wait, appended)
    end
    if queue.fresh > 0 and not (is_split or is_timed(queue)) then
      copy_indexes(queue, appended)
    end
    commit(queue)
    return true
  elseif target.fits or not drops or make_room(queue, target, messages_of(target)) then
    full, too_large = offer_each(queue, target)
    looked_at = looked_at + target.count * (queue.lanes > 0 and 16 or drops and 4 or 1)
  end
  commit(queue)
  if full then
    except(target, queue.overflow, full)
    except(target, 'reject', too_large)
    except(target, nil, target.counted and duplicates or {})
  end
  return full
end

local function to_be_continued()
  if part.through then
    call('HSET', client_key, 'part', cmsgpack.pack(part))
  end
  return answer('more', { through = part.through, count = part.count })
end

for _, target in ipairs(plan.targets) do
  if not (has_time() and store(target)) then
    return to_be_continued()
  end
  part.through, cost = target.name, cost + QUEUE_COST + target.bytes
end
if plan.through then
  part.through = plan.through
  return to_be_continued()
end

local exceptions = table.concat(part.exceptions, ',')
if known[3] then
  call('HDEL', client_key, 'part')
end
-- A batch that follows none shows that the caller is done with all before it.
call('HSET', client_key, 'sequence', ARGV[3], 'oldest', plan.follows and known[2] or ARGV[3],
  answer_field(sequence), cmsgpack.pack(sequence, part.is_whole, stored(exceptions, part.incomplete, account)))
return reply({ stored(exceptions, part.incomplete, not is_current and account), news })
