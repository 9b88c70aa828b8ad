-- The move to the latest format, which holds all that the first does in the same way.

-- The first client that has a session and does not know that format. One that is overdue counts until
-- a heartbeat has ended it, since the clock may have jumped.
local function find_old_client()
  for _, other in ipairs(call('ZRANGE', sessions_key, '(0', '+inf', 'BYSCORE')) do
    local live, known = unpack(call('HMGET', key('client', other), 'live', 'format'))
    if live and not known then
      return other
    end
  end
end

-- The rights of the first format do not allow reading a set, so its members are taken and put back.
local function describe_client(id)
  local owned, consumers = call('SPOP', key('owned', id), 64), {}
  call_with_all('SADD', key('owned', id), owned)
  table.sort(owned)
  for _, member in ipairs(owned) do
    local consumer = #consumers < 3 and string.match(member, '^consumer:(.*)')
    local name, queue = unpack(consumer and call('HMGET', key('consumer', consumer), 'name', 'queue') or {})
    consumers[#consumers + 1] = name and queue and cjson.encode(name) .. ' of ' .. cjson.encode(queue) or nil
  end
  return #consumers > 0 and 'the consumer ' .. table.concat(consumers, ' and ') or 'the id ' .. id
end

-- Comes before the call's first write.
function timing.upgrade()
  if format == LATEST_FORMAT then
    return
  end
  local old = find_old_client()
  if old then
    refuse('OLDCLIENT', describe_client(old))
  end
  format = LATEST_FORMAT
  call('HSET', meta_key, 'format', format)
  call('HSET', prefix .. 'upgraded', 'format', format)
end
