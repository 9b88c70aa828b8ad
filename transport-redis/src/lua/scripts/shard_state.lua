-- Tells how far a shard's copies of the bindings are.
--
-- Returns `State` of `copying.rs`, in the order of its fields.

check_reader()
local orphaned, now = for_each_shard('orphaned'), now_millis()
for i, since in ipairs(orphaned) do
  orphaned[i] = since ~= 0 and math.abs(now - since) + 1 or 0
end
local is_held, is_overdue = find_restoring()
local spread = call('HGET', meta_key, 'spread') or 0
return read_reply({ (latest_stamp()), spread, (for_each_shard('stamp')), orphaned, is_held and 1 or 0, is_overdue and 1 or 0 })
