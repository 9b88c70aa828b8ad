-- Reads a page of the specs that changed after a revision.
--
-- ARGV[3]  the revision
-- ARGV[4]  for a shard: 'copies' to read its copies of all bindings, or 'routing' to do so for a publish;
--          or else a stamp of its own catalog, which goes before the revision if it is known
-- Returns the revision that it went by, the latest, the horizon, the one to go on from or 0, the stamps of
-- what it read, and for each queue its name and spec, which is empty if it was deleted.

check_reader()
local after, stamps = ARGV[3], {}
if ARGV[4] == 'routing' and find_restoring() then
  refuse('RESTORING')
elseif ARGV[4] == 'routing' or ARGV[4] == 'copies' then
  use_copies()
  stamps = for_each_shard('stamp')
  for _, stamp in ipairs(ARGV[4] == 'routing' and stamps or {}) do
    if stamp == 0 then
      refuse('UNINDEXED')
    end
  end
elseif ARGV[4] then
  after, stamps = call('ZSCORE', stamps_key, ARGV[4]) or after, { (latest_stamp()) }
end
local latest, listed = latest_revisions()
if latest ~= listed then
  refuse('UNINDEXED')
end
local changes, go_on_from = changes_after(after, 1024)
return read_reply({ tonumber(after), latest, call('HGET', catalog_key, 'horizon') or 0, go_on_from, stamps, changes })
