-- What stats say about lanes.

local SAMPLED_RUNS = 256

function lanes.lane_of_entry(queue, id)
  return serial_of(id) % LANES % queue.lanes
end

-- The lane with the most ready messages, and how many, as evenly spaced runs have it.
function lanes.largest(queue)
  local set, sizes, total, largest = flush(queue), {}, 0, nil
  local runs = call('ZCARD', set)
  local step = math.max(runs / SAMPLED_RUNS, 1)
  for rank = 0, runs - 1, step do
    local run = open_run(call('ZRANGE', set, math.floor(rank), math.floor(rank))[1])
    local size = run.last - run.position + 1
    sizes[run.lane], total = (sizes[run.lane] or 0) + size, total + size
    largest = (not largest or sizes[run.lane] > sizes[largest]) and run.lane or largest
  end
  return largest or 0, largest and math.floor(sizes[largest] * queue.returned / total + 0.5) or 0
end
