-- Selects the loops to parallelise. Tiles depend only on shapes, and each thread takes a contiguous range of them, so
-- results are bitwise identical for any thread count.
local List = require("gen.support.list")
local Loops = require("gen.schedule.loops")
local Size = require("gen.ir.size")
local Walk = require("gen.ir.walk")
local tablex = require("pl.tablex")

local Parallelize = {}

---The index of the thread that runs a step, and the thread count.
Parallelize.THREAD_INDEX, Parallelize.THREAD_COUNT = Size.symbol("part", 0), Size.symbol("parts", 1)

-- In instructions: about five microseconds, below which waking threads costs more than it saves.
local MIN_PARALLEL_WORK = 40000
local SUFFICIENT_ROW_TILES, SUFFICIENT_TILES = 64, 256
local TYPICAL_THREAD_COUNTS, SUFFICIENT_BALANCE = { 2, 2, 4, 8 }, 0.85

local function estimate_load_balance(count)
  local total = 0
  for _, thread_count in ipairs(TYPICAL_THREAD_COUNTS) do
    total = total + count / (thread_count * math.max(math.ceil(count / thread_count), 1))
  end
  return total / #TYPICAL_THREAD_COUNTS
end

local function count_tiles(step, loop)
  local count = Size.ceil_div(Size.get_bound(loop.variable.extent, true) or 0, loop.step * (loop.tiles or 1))
  local block = not loop.tiles
    and List.find(step.outer, function(other)
      return other.variable == loop.variable and other.tiles
    end)
  return block and Size.min(count, block.tiles) or count
end

-- A loop of dynamic extent is parallelised if it is long enough at run time; otherwise another loop is.
local function parallelize_loops(step)
  local tile_counts, dynamic_loops = {}, {}
  local static_loops = List.filter(step.outer, function(loop)
    local is_possible = List.index_of(step.parallel_axes, loop.variable) and not loop.variable.is_unrolled
    tile_counts[loop] = is_possible and count_tiles(step, loop) or 0
    dynamic_loops[#dynamic_loops + 1] = not Size.to_integer(tile_counts[loop]) and loop or nil
    return (Size.to_integer(tile_counts[loop]) or 0) > 1
  end)
  local best = List.min_by(static_loops, function(loop)
    return -math.min(estimate_load_balance(tile_counts[loop]), SUFFICIENT_BALANCE)
  end)
  local chosen = List.filter(dynamic_loops, function(loop)
    return not best
      or estimate_load_balance(tile_counts[best]) < SUFFICIENT_BALANCE
      or List.index_of(step.outer, loop) == 1
  end)
  local longest = List.min_by(List.slice(chosen, 2), function(loop)
    return -Size.estimate(tile_counts[loop])
  end)
  local has_sufficient_tiles = chosen[1] and Size.estimate(tile_counts[chosen[1]]) >= SUFFICIENT_TILES
  chosen = List.unique(List.concat({ chosen[1] }, { best or not has_sufficient_tiles and longest or nil }))
  local is_first_long = chosen[2] and tile_counts[chosen[1]] - 4 * Parallelize.THREAD_COUNT or 0
  for index, loop in ipairs(chosen) do
    local condition = index == 1 and is_first_long or -1 - is_first_long
    local partition = {
      part = Size.select(condition, Parallelize.THREAD_INDEX, 0),
      parts = Size.select(condition, Parallelize.THREAD_COUNT, 1),
    }
    step.outer[List.index_of(step.outer, loop)] = tablex.update({ share = partition }, loop)
  end
  return #chosen > 0
end

local function estimate_work(step)
  if step.steps then
    local iteration_count, total = Size.to_integer(step.loop.counter.extent) or math.huge, 0
    for _, inner in ipairs(step.steps) do
      total = total + estimate_work(inner)
    end
    return iteration_count == 0 and 0 or iteration_count * total
  end
  local iterations =
    Size.product(Size.get_max_extents(List.concat(step.parallel_axes, step.fast_path and {} or step.reduction_axes)))
  local instructions = step.term and Walk.estimate_cost({ step.term }) or Loops.estimate_store_cost(step)
  local min_iterations = math.ceil(MIN_PARALLEL_WORK * (step.isa and step.isa.lanes or 1) / math.max(instructions, 1))
  step.parallel_condition = iterations - min_iterations
  return MIN_PARALLEL_WORK * (Size.to_integer(iterations) or math.huge) / min_iterations
end

-- Without a contraction, nested parallelism within a row tile gains less than partitioning each inner loop costs.
local function has_sufficient_row_tiles(step)
  return step.loop
    and step.loop.is_row_tile
    and Size.estimate(step.loop.counter.extent) >= SUFFICIENT_ROW_TILES
    and List.all(step.steps, function(inner)
      return inner.family ~= "contract" and not inner.steps
    end)
end

---@param steps Step[]
---@param depth integer
function Parallelize.plan(steps, depth)
  for _, step in ipairs(steps) do
    if estimate_work(step) >= MIN_PARALLEL_WORK then
      step.is_shared = step.loop and step.loop.is_row_tile or step.outer and parallelize_loops(step) or nil
      if step.is_shared and step.loop then
        step.loop.slot = Size.symbol("slot_" .. depth, 0)
      end
      Parallelize.plan(not has_sufficient_row_tiles(step) and step.steps or {}, depth + 1)
    end
  end
end

return Parallelize
