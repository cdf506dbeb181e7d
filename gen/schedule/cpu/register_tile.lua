-- Chooses the register tile of a contraction: how many values of each variable are computed at once.
local DType = require("gen.ir.dtype")
local List = require("gen.support.list")
local LoopNest = require("gen.ir.loop_nest")
local Loops = require("gen.schedule.loops")
local Size = require("gen.ir.size")
local VectorIsa = require("gen.target.vector_isa")
local Walk = require("gen.ir.walk")

-- A core that issues two multiply-adds and two loads a cycle, with four cycles of latency.
local PORTS, LATENCY, ISSUE_WIDTH = 2, 4, 5
local CYCLES_PER_TILE, CYCLES_PER_ACCUMULATOR = 12, 1.5
-- The additional cost of a vector load if its operand does not stay in L1.
local CYCLES_PER_L1_MISS_VECTOR = 0.2
-- CYCLES_PER_LINE is the additional cost of a row that reads each term from a different cache line.
local CYCLES_PER_LINE, LINE_ELEMENTS = 0.25, 16
local MAX_VECTORS, MAX_UNROLLED_EXTENT = 8, 7

-- The sizes of the tiles along one variable, and how often each occurs.
local function list_tile_sizes(variable, extent, step, is_balanced)
  if not Size.to_integer(variable.extent) then
    return { { size = step, times = extent / step } }
  elseif not is_balanced then
    return { { size = step, times = extent // step }, { size = extent % step, times = extent % step > 0 and 1 or 0 } }
  end
  local count = math.ceil(extent / step)
  return {
    { size = extent // count + 1, times = extent % count },
    { size = extent // count, times = count - extent % count },
  }
end

local function count_tile_resources(loads, tile_sizes)
  local accumulator_count, load_count, max_value_count = 1, 0, 0
  for _, count in pairs(tile_sizes) do
    accumulator_count = accumulator_count * count
  end
  for _, load in ipairs(loads) do
    local value_count = 1
    for variable, count in pairs(tile_sizes) do
      value_count = load.uses[variable] and value_count * count or value_count
    end
    load_count, max_value_count = load_count + value_count, math.max(max_value_count, value_count)
  end
  -- The operand with the most values streams through one register; the others need one register per value.
  return accumulator_count, load_count, accumulator_count + load_count - max_value_count + 1
end

local function estimate_cycles(search, tile_sizes, row)
  local nest, lanes = search.nest, search.lanes
  if select(3, count_tile_resources(search.loads, tile_sizes)) > search.registers then
    return math.huge
  end
  local trial_sizes, cycles, repeat_count = {}, 0, 1
  for _, variable in ipairs(nest.parallel_axes) do
    trial_sizes[variable] = tile_sizes[variable]
    repeat_count = (tile_sizes[variable] or variable == row) and repeat_count
      or repeat_count * Loops.estimate_extent(variable)
  end
  local row_tiles = row and list_tile_sizes(row, Loops.estimate_extent(row), tile_sizes[row], true) or { { times = 1 } }
  for _, column_tile in
    ipairs(
      list_tile_sizes(
        nest.vector_axis,
        math.ceil(Loops.estimate_extent(nest.vector_axis) / lanes),
        tile_sizes[nest.vector_axis]
      )
    )
  do
    for _, row_tile in ipairs(row_tiles) do
      trial_sizes[nest.vector_axis], trial_sizes[row or nest.vector_axis] =
        column_tile.size, row_tile.size or column_tile.size
      local accumulator_count, load_count = count_tile_resources(search.loads, trial_sizes)
      local arithmetic = accumulator_count * search.instructions
      local cycles_per_term = math.max(
        arithmetic / PORTS,
        load_count / PORTS,
        LATENCY,
        (arithmetic + load_count + 2) / ISSUE_WIDTH
      ) + 0.06 * load_count + search.l1_miss_cycles * column_tile.size + (search.is_scattered[row] and CYCLES_PER_LINE * row_tile.size or 0)
      local cycles_per_tile = search.terms * cycles_per_term
        + CYCLES_PER_TILE
        + CYCLES_PER_ACCUMULATOR * accumulator_count
      cycles = cycles + column_tile.times * row_tile.times * cycles_per_tile
    end
  end
  return cycles * repeat_count
end

-- In addition to one row variable with any tile size, a tile may fully unroll one or two short axes.
local function list_unrolled_axis_sets(candidates)
  local short_axes = List.filter(candidates, function(variable)
    return (Size.to_integer(variable.extent) or math.huge) <= MAX_UNROLLED_EXTENT
  end)
  local sets = { {} }
  for index, variable in ipairs(short_axes) do
    sets[#sets + 1] = { variable }
    for _, other in ipairs(List.slice(short_axes, index + 1)) do
      sets[#sets + 1] = { variable, other }
    end
  end
  return sets
end

---@param nest LoopNest
---@param target Target
---@param term_count integer The number of terms that a tile accumulates before it is stored.
---@return table<Polynomial, integer> tile_sizes In vectors for the vector axis, and in elements for the others.
local function choose_register_tile(nest, target, term_count)
  local _, term = Walk.split_guard(nest.term, nest.term.args[2])
  local instructions = math.max(Walk.estimate_cost({ term }, nest.vector_axis), 1)
  local lanes = VectorIsa.get_effective_width(target, nest.isa)
  local has_mask = (Size.to_integer(nest.vector_axis.extent) or 0) % nest.isa.lanes ~= 0
  local search = {
    nest = nest,
    loads = Walk.list_loads({ nest.term }),
    lanes = lanes,
    terms = term_count,
    instructions = instructions,
    registers = target.registers - (has_mask and 1 or 0) - math.min(instructions - 1, 4),
  }
  local row_bytes = Loops.estimate_extent(nest.vector_axis) * DType.info[nest.term.type].bytes
  search.l1_miss_cycles = term_count * row_bytes > target.cache.l1 * 3 // 4 and CYCLES_PER_L1_MISS_VECTOR or 0
  local is_untileable = Loops.find_untileable_axes(nest)
  -- Innermost first, so that the variable with the smallest stride wins a tie.
  local candidates = List.sort_by(
    List.filter(nest.parallel_axes, function(variable)
      return variable ~= nest.vector_axis and not is_untileable[variable]
    end),
    function(variable)
      return -List.index_of(nest.parallel_axes, variable)
    end
  )
  local term_variable = List.min_by(nest.reduction_axes, function(variable)
    return -Loops.estimate_extent(variable)
  end) --[[@as Polynomial]]
  search.is_scattered = List.to_set(List.filter(candidates, function(row)
    return List.find(search.loads, function(load)
      local min_stride =
        math.min(LoopNest.estimate_stride(load.sizes[1], row), LoopNest.estimate_stride(load.sizes[1], term_variable))
      return not load.uses[nest.vector_axis]
        and min_stride >= LINE_ELEMENTS
        and Loops.estimate_extent(term_variable) >= LINE_ELEMENTS
    end)
  end))
  local best, min_cycles = { [nest.vector_axis] = 1 }, math.huge
  local function try_tile(unrolled_axes, vector_count, row, step)
    local tile_sizes = { [nest.vector_axis] = vector_count, [row or nest.vector_axis] = step or vector_count }
    for _, variable in ipairs(unrolled_axes) do
      tile_sizes[variable] = variable.extent
    end
    local cycles = estimate_cycles(search, tile_sizes, row)
    if cycles < min_cycles * 0.995 then
      best, min_cycles = tile_sizes, cycles
    end
    return cycles < math.huge
  end
  for vector_count = 1, math.min(MAX_VECTORS, math.ceil(Loops.estimate_extent(nest.vector_axis) / lanes)) do
    for _, unrolled_axes in ipairs(list_unrolled_axis_sets(candidates)) do
      for _, row in ipairs(try_tile(unrolled_axes, vector_count) and candidates or {}) do
        local step = 2
        while
          step <= Loops.estimate_extent(row)
          and not List.index_of(unrolled_axes, row)
          and try_tile(unrolled_axes, vector_count, row, step)
        do
          step = step + 1
        end
      end
    end
  end
  return best
end

return choose_register_tile
