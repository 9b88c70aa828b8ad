-- Reads a page of the specs that changed after a revision.
--
-- ARGV[3]  the revision
-- Returns the latest revision, the horizon, the revision to go on from or 0, and for each queue its
-- name and spec, which is empty if it was deleted.

check_reader()
local latest, listed = latest_revisions()
if latest ~= listed then
  refuse('UNINDEXED')
end
local changes, go_on_from = changes_after(ARGV[3], 1024)
local meta = call('HMGET', meta_key, 'revision', 'horizon')
return read_reply({ meta[1] or 0, meta[2] or 0, go_on_from, changes })
