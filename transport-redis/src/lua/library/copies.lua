-- A shard's copies of the bindings of all shards, its own included.

local copies_key = prefix .. 'all:meta'

-- Has the functions of `catalog.lua` work on those.
local function use_copies()
  catalog_key, specs_key, is_copy = copies_key, prefix .. 'all:specs', true
  revisions_key, deleted_key = prefix .. 'all:revisions', prefix .. 'all:deleted'
end

-- A field that is no queue tells empty copies from lost ones.
local function has_copies()
  return call('HGET', prefix .. 'all:specs', '~')
end

-- A field of the copies' `meta` for each shard, or 0.
local function for_each_shard(name)
  local fields, number = {}, 0
  for _ in string.gmatch(shards, '%d+') do
    fields[number + 1], number = name .. ':' .. number, number + 1
  end
  local values = call('HMGET', copies_key, unpack(fields))
  local are_there = has_copies()
  for i = 1, #fields do
    values[i] = are_there and values[i] or 0
  end
  return values, fields
end
