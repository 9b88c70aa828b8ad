-- Changes this shard's copy of one shard's bindings, if that is as old as the caller thinks.
--
-- ARGV[3]  that shard's number
-- ARGV[4]  the stamp that the copy must have
-- ARGV[5]  its next stamp
-- ARGV[6]  'mark' if it is left with orphans, 'clear' if it has none, or nothing
-- ARGV[7…] queues, each followed by its bindings as a spec, or by nothing to remove it
-- Returns the stamp that was there.

check_session()
use_copies()
if not has_copies() then
  call_with_all('HDEL', copies_key, select(2, for_each_shard('stamp')))
  call('HSET', specs_key, '~', '')
end
local current = call('HGET', copies_key, 'stamp:' .. ARGV[3]) or '0'
if current ~= ARGV[4] then
  return reply(current)
end
repair_revisions()
for i = 7, #ARGV, 2 do
  local name, spec = ARGV[i], ARGV[i + 1]
  if spec == '' and call('HDEL', specs_key, name) == 1 then
    remember_deletion(name)
  elseif spec ~= '' and call('HGET', specs_key, name) ~= spec then
    call('HSET', specs_key, name, spec)
    call('ZREM', deleted_key, name)
    take_revision(name)
  end
end
call('HSET', copies_key, 'stamp:' .. ARGV[3], ARGV[5])
if ARGV[6] == 'mark' then
  call('HSET', copies_key, 'orphaned:' .. ARGV[3], digits(now_millis()))
elseif ARGV[6] == 'clear' then
  call('HDEL', copies_key, 'orphaned:' .. ARGV[3])
end
return reply(current)
