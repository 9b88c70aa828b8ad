-- Reads a page of the specs that changed after a revision.
--
-- ARGV[3]  the revision
-- Returns the latest revision, the horizon, the revision to go on from or 0, and for each queue its
-- name and spec, which is empty if it was deleted.

check_session()
local changes = {}
local go_on_from = each_revised(ARGV[3], 1024, function(name)
  changes[#changes + 1] = { name, call('HGET', specs_key, name) or '' }
end)
local meta = call('HMGET', meta_key, 'revision', 'horizon')
return reply({ meta[1] or 0, meta[2] or 0, go_on_from, changes })
