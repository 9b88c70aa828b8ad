-- Brings a plan up to date with the queues that have changed since it was made, so that no amount of
-- subscribing and leaving can keep a publish from being stored.

-- The packs that came with the plan.
local packs = {}

local function messages_in(pack)
  if not pack.messages then
    pack.messages = cjson.decode(pack.numbers)
    for at, number in ipairs(pack.messages) do
      pack.messages[at] = { number = number, pack = pack, at = at, size = size_of(pack, at, at) }
    end
  end
  return pack.messages
end

-- A target's messages one by one, which only the unusual cases need.
local function messages_of(target)
  if not target.messages then
    target.messages = {}
    for _, number in ipairs(target.packs) do
      for _, message in ipairs(messages_in(packs[number])) do
        target.messages[#target.messages + 1] = message
      end
    end
    if target.lanes then
      table.sort(target.messages, function(a, b) return a.number < b.number end)
    end
  end
  return target.messages
end

local function words_of(text)
  local words = {}
  for word in string.gmatch(text == '' and '' or text .. '.', '([^.]*)%.') do
    words[#words + 1] = word
  end
  return words
end

-- As `Pattern::matches`. After a mismatch only the last `#` needs to take another word.
local function matches(pattern, topic)
  local p, t, last_hash, taken_through = 1, 1
  while t <= #topic do
    if pattern[p] == '#' then
      last_hash, taken_through, p = p, t, p + 1
    elseif pattern[p] == '*' or pattern[p] == topic[t] then
      p, t = p + 1, t + 1
    elseif last_hash then
      taken_through = taken_through + 1
      p, t = last_hash + 1, taken_through
    else
      return false
    end
  end
  while pattern[p] == '#' do
    p = p + 1
  end
  return p > #pattern
end

-- By bytes, as the client sorts. Lua's `<` follows the server's locale.
local function is_before(a, b)
  for i = 1, math.min(#a, #b) do
    if string.byte(a, i) ~= string.byte(b, i) then
      return string.byte(a, i) < string.byte(b, i)
    end
  end
  return #a < #b
end

-- The messages in a row that go the same way. Each has its row of the account, which is a count and
-- the numbers of matched queues and of catchers.
local function read_groups(account, destinations)
  local by_number, groups, group_of, first = {}, {}, {}, 1
  for _, pack in ipairs(packs) do
    for _, message in ipairs(messages_in(pack)) do
      by_number[message.number] = by_number[message.number] or message
    end
  end
  for i, row in ipairs(account) do
    local to = destinations[i]
    groups[i] = {
      row = row, was_routed = row[2] > 0, messages = { unpack(by_number, first, first + row[1] - 1) },
      queue = type(to) == 'table' and to.queue, words = type(to) == 'string' and words_of(to),
    }
    group_of[first], first = groups[i], first + row[1]
  end
  return groups, group_of
end

local function take_off_account(target, group_of)
  for _, message in ipairs(messages_of(target)) do
    local group = group_of[message.number]
    if group and (target.counted or group.queue) then
      local column = group.was_routed and 2 or 3
      group.row[column] = group.row[column] - 1
    end
  end
end

-- A target with the groups that are sent to the queue or match its bindings.
local function bind(name, spec, groups)
  local target = { name = name, counted = spec.observer ~= true, has = {} }
  -- No shard can tell that a message is unrouted.
  target.catches = spec.catch_unrouted == true and not shards
  local patterns = {}
  for i, pattern in ipairs(spec.bindings or {}) do
    patterns[i] = words_of(pattern)
  end
  for _, group in ipairs(groups) do
    local has = group.queue == name
    for i = 1, group.words and #patterns or 0 do
      has = has or matches(patterns[i], group.words)
    end
    if has and (target.counted or group.queue) then
      group.row[2] = group.row[2] + 1
    end
    target.has[group] = has
  end
  return target
end

-- Adds what the target catches, and lists its messages.
local function fill(target, groups)
  target.messages, target.bytes = {}, 0
  for _, group in ipairs(groups) do
    local catches = target.catches and not target.has[group] and group.words and group.row[2] == 0
    if catches and target.counted then
      group.row[3] = group.row[3] + 1
    end
    for _, message in ipairs((catches or target.has[group]) and group.messages or {}) do
      target.messages[#target.messages + 1], target.bytes = message, target.bytes + message.size
    end
  end
  target.count = #target.messages
end

-- Routes again to the queues in `specs`, which has the text of each by name. It changes the plan's
-- targets and bytes, and the account.
local function reroute(plan, specs, account, destinations)
  local groups, group_of = read_groups(account, destinations)
  local targets, changed = {}, {}
  for _, target in ipairs(plan.targets) do
    if specs[target.name] then
      take_off_account(target, group_of)
    else
      targets[#targets + 1] = target
    end
  end
  for name, spec in pairs(specs) do
    local is_in_part = not (plan.after and not is_before(plan.after, name) or plan.through and is_before(plan.through, name))
    changed[#changed + 1] = is_in_part and spec ~= '' and bind(name, cjson.decode(spec), groups) or nil
  end
  for _, target in ipairs(changed) do
    fill(target, groups)
    targets[#targets + 1] = target.count > 0 and target or nil
  end
  table.sort(targets, function(a, b) return is_before(a.name, b.name) end)
  local bytes = 0
  for _, target in ipairs(targets) do
    bytes = bytes + target.bytes
  end
  plan.targets, plan.bytes = targets, math.max(plan.bytes, bytes)
end
