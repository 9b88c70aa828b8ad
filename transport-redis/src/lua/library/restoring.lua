-- The clients that are restoring their queues: see `Command::Restoring`.

local restoring_key = prefix .. 'restoring'

-- Returns whether one of them holds up publishes, whether one has taken too long for that, and those
-- whose session is over.
local function find_restoring()
  local rows, is_held, is_overdue, gone = call('ZRANGE', restoring_key, 0, -1, 'WITHSCORES'), false, false, {}
  for i = 1, #rows, 2 do
    if not call('HGET', key('client', rows[i]), 'live') then
      gone[#gone + 1] = rows[i]
    elseif math.abs(now_millis() - rows[i + 1]) < RESTORE_HOLD_MILLIS then
      is_held = true
    else
      is_overdue = true
    end
  end
  return is_held, is_overdue, gone
end
