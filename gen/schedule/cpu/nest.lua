-- Classifies each nest into a loop family, and plans its loops.
local List = require("gen.support.list")
local LoopNest = require("gen.ir.loop_nest")
local Loops = require("gen.schedule.loops")
local RowFusion = require("gen.transforms.loop.row_fusion")
local Size = require("gen.ir.size")
local VectorIsa = require("gen.target.vector_isa")
local Walk = require("gen.ir.walk")
local schedule_blas = require("gen.schedule.cpu.blas")
local schedule_contraction = require("gen.schedule.cpu.contraction")
local schedule_depthwise = require("gen.schedule.cpu.depthwise")
local schedule_sequential = require("gen.schedule.cpu.sequential")

---@class ScheduledNest: LoopNest
---@field family "map"|"reduce"|"window"|"contract"|"transpose"|"checked"|"blas"|"plain"|"border"|SequentialKind
---@field outer LoopPlan[] The loops around the tile.
---@field inner LoopPlan[] The reduction loops of a tile.
---@field blocks LoopPlan[] The loops over blocks of the reduction.
---@field partial {tensor: Tensor, address: Size}? Holds a contraction's partial sums between blocks.
---@field compensation {tensor: Tensor, address: Size}? Holds the Kahan compensation of the partial sums.
---@field compensation_condition Size? The condition under which `compensation` is used.
---@field sliding integer? In a window or its filter gradient, the index of the factor whose loads a tile shares.
---@field interleaves boolean? The instructions of a math function are interleaved across the vectors of a tile.
---@field gathers_rows boolean? Indirect indices select entire rows, and a tile spans the entire reduction.
---@field interleaves_stores boolean? A map's last loop is over the two adjacent elements that each lane stores.
---@field sides GemmDimension[]? On a GPU: the row and column dimensions of a contraction.
---@field batch Polynomial[]? The parallel axes that are not in `sides`.
---@field gemm Gemm?
---@field across Polynomial? In a transpose, the variable along which the source is contiguous.

-- The target instruction count of a tile, which amortises the loop overhead without excessive code size.
local TILE_INSTRUCTIONS = 32
local MAX_INTERLEAVED_INSTRUCTIONS = 100
local MAX_WINDOW_ACCUMULATORS, LOAD_SHARING_ROWS = 12, 4
local PREFETCH_DISTANCE = 1024

local function floor_power_of_two(limit)
  return 1 << math.max(math.floor(math.log(math.max(limit, 1), 2)), 0)
end

local function create_vector_loop(nest, max_vector_count)
  local lanes = nest.isa.lanes
  local required_vector_count = math.ceil(Loops.estimate_extent(nest.vector_axis) / lanes)
  local vector_count = required_vector_count <= max_vector_count
      and Size.to_integer(nest.vector_axis.extent)
      and required_vector_count
    or floor_power_of_two(math.min(max_vector_count, math.max(required_vector_count, 4)))
  local loop = { variable = nest.vector_axis, step = vector_count * lanes, vector = lanes > 1 }
  loop.has_unrolled_tail = lanes > 1 and vector_count > 2 and not nest.interleaves
  return loop, vector_count
end

-- Unrolls short loops, innermost first, while the total unroll factor is within `budget`.
local function unroll_short_loops(nest, variables, budget)
  local steps = {}
  for index = #variables, 1, -1 do
    local extent = Size.to_integer(variables[index].extent)
    if
      extent
      and extent > 0
      and extent <= math.min(budget, 4)
      and not LoopNest.bounds_another_loop(nest, variables[index])
    then
      steps[variables[index]], budget = extent, budget // extent
    end
  end
  return Loops.create_loops(variables, steps)
end

local function has_long_dependency_chains(nest)
  local values = List.pluck(nest.stores, "value")
  local ops = List.to_set(List.pluck(Walk.list_subexprs(values), "op"))
  return nest.isa.lanes > 1
    and not ops.guard
    and #VectorIsa.list_gathers(nest.isa, values, nest.vector_axis) == 0
    and Loops.estimate_store_cost(nest) <= MAX_INTERLEAVED_INSTRUCTIONS
    and Loops.estimate_extent(nest.vector_axis) >= 4 * nest.isa.lanes
    and List.find(nest.isa.maths or {}, function(name)
      return ops[name]
    end) ~= nil
end

-- A long computation per element fills the CPU's out-of-order window, so the next loads do not start early.
local function prefetch_streams(nest)
  nest.prefetches = nest.prefetches
    or List.filter_map(RowFusion.list_accesses(nest), function(access)
      local is_stream = RowFusion.may_exceed_cache(access.tensor)
        and Size.get_stride(access.address, nest.vector_axis) == 1
      return is_stream and { tensor = access.tensor, address = access.address + PREFETCH_DISTANCE } or nil
    end)
end

local function plan_interleaved_stores(nest)
  local store = nest.stores[1]
  local can_interleave = #nest.stores == 1
    and nest.isa.ops[store.value.type].interleaves_stores
    and Size.get_stride(store.address, nest.vector_axis) == 2
  local parity = can_interleave
    and List.find(nest.parallel_axes, function(variable)
      return variable.extent == 2
        and Size.get_stride(store.address, variable) == 1
        and not LoopNest.bounds_another_loop(nest, variable)
    end)
  if parity then
    local other_loops =
      unroll_short_loops(nest, List.without(List.without(nest.parallel_axes, nest.vector_axis), parity), 2)
    nest.interleaves_stores, nest.outer =
      true, List.concat(other_loops, { (create_vector_loop(nest, 1)) }, { { variable = parity, step = 2 } })
  end
  return nest.interleaves_stores
end

local function plan_map(nest)
  if plan_interleaved_stores(nest) then
    return
  end
  local cost = Loops.estimate_store_cost(nest)
  nest.interleaves = has_long_dependency_chains(nest)
  if nest.interleaves then
    prefetch_streams(nest)
  end
  local budget = nest.interleaves and 4 or math.max(TILE_INSTRUCTIONS // cost, 1)
  local has_gather = List.find(LoopNest.list_loads(nest), function(load)
    return Size.find_atoms(load.sizes[1], "data")[1]
  end)
  -- For a short row of dynamic length, the loop tail would cost more than a wide tile saves.
  local is_short = not Size.to_integer(nest.vector_axis.extent)
    and Loops.estimate_extent(nest.vector_axis) < 4 * nest.isa.lanes
  local is_wide = (nest.isa.lanes > 1 or has_gather) and not is_short
  local vector_loop, vector_count = create_vector_loop(nest, is_wide and math.min(budget, 4) or 1)
  -- More interleaved evaluations of a math function would not fit in the registers.
  local row_budget = (nest.interleaves and 1 or 2) * budget // vector_count
  nest.outer = List.concat(
    unroll_short_loops(nest, List.without(nest.parallel_axes, nest.vector_axis), row_budget),
    { vector_loop }
  )
end

-- The points of a Winograd transform share their loads, so one tile spans all of them.
local function plan_unrolled(nest)
  local steps = {}
  for _, variable in ipairs(nest.parallel_axes) do
    steps[variable] = variable.is_unrolled and variable.extent or nil
  end
  nest.outer = List.concat(
    Loops.create_loops(List.without(nest.parallel_axes, nest.vector_axis), steps),
    { (create_vector_loop(nest, 1)) }
  )
end

local function use_autovectorization(loops, target, is_rolled)
  if target.autovectorize_width then
    loops[#loops] = { variable = loops[#loops].variable, step = target.autovectorize_width, is_rolled = is_rolled }
  end
end

local function estimate_term_cost(nest)
  return Walk.estimate_cost({ nest.term }) + #Walk.list_loads({ nest.term }) + 1
end

-- The taps of a depthwise filter gradient all read the same output gradient, so one tile spans several taps.
---@param nest ScheduledNest|LoopNest
---@return table<Polynomial, integer> steps
---@return integer accumulator_count
local function choose_load_sharing_tile(nest)
  local steps, accumulator_count, is_untileable = {}, 1, Loops.find_untileable_axes(nest)
  local loads = Walk.list_loads({ nest.term })
  for index = #nest.parallel_axes, 1, -1 do
    local variable = nest.parallel_axes[index]
    local extent = Size.to_integer(variable.extent) or math.huge
    local is_shared = #loads == 2 and loads[1].uses[variable] ~= loads[2].uses[variable]
    if
      is_shared
      and variable ~= nest.vector_axis
      and not is_untileable[variable]
      and extent > 1
      and accumulator_count * extent <= MAX_WINDOW_ACCUMULATORS
    then
      steps[variable], accumulator_count = extent, accumulator_count * extent
    end
  end
  return steps, accumulator_count
end

---@param nest ScheduledNest|LoopNest
---@return boolean
local function plan_load_sharing(nest)
  local steps, accumulator_count = choose_load_sharing_tile(nest)
  nest.outer = List.concat(
    Loops.create_loops(List.without(nest.parallel_axes, nest.vector_axis), steps),
    { (create_vector_loop(nest, MAX_WINDOW_ACCUMULATORS // accumulator_count)) }
  )
  nest.inner = Loops.create_loops(nest.reduction_axes)
  return accumulator_count > 2
end

local function plan_window(nest)
  local budget =
    math.max(2 * TILE_INSTRUCTIONS // math.max(estimate_term_cost(nest), Loops.estimate_store_cost(nest)), 1)
  local vector_loop, vector_count = create_vector_loop(nest, math.min(budget, 8))
  nest.outer = List.concat(Loops.create_loops(List.without(nest.parallel_axes, nest.vector_axis)), { vector_loop })
  nest.inner = unroll_short_loops(nest, nest.reduction_axes, 2 * budget // vector_count)
  local last = nest.inner[#nest.inner]
  if last.step == 1 and nest.term.op ~= "guard" then
    last.step = floor_power_of_two(math.min(budget, 8) // vector_count)
  end
end

---@param nest ScheduledNest|LoopNest
---@param target Target
---@return boolean
local function plan_row_interpolation(nest, target)
  nest.gathers_rows = nest.isa.lanes > 1 and not target.autovectorize_width and LoopNest.is_row_interpolation(nest)
  if nest.gathers_rows then
    local term_count = Size.to_integer(Size.product(Size.get_max_extents(nest.reduction_axes)))
    nest.outer = List.concat(
      Loops.create_loops(List.without(nest.parallel_axes, nest.vector_axis)),
      { (create_vector_loop(nest, math.min(2 * TILE_INSTRUCTIONS // term_count, 4))) }
    )
    nest.inner = Loops.create_unrolled_loops(nest.reduction_axes)
  end
  return nest.gathers_rows
end

---@param target Target
local function plan_reduce(nest, target)
  local steps, accumulator_count = choose_load_sharing_tile(nest)
  local tap = List.find(nest.parallel_axes, function(variable)
    return steps[variable]
  end)
  local factor_index = accumulator_count > 4
    and not target.autovectorize_width
    and nest.reducer == "sum"
    and nest.term.op == "mul"
    and select(
      2,
      List.find(nest.term.args, function(operand)
        return operand.op == "load" and operand.uses[tap]
      end)
    )
  local budget = factor_index and 1 or math.max(2 * TILE_INSTRUCTIONS // estimate_term_cost(nest), 1)
  local rows = List.without(nest.reduction_axes, nest.vector_axis)
  local row = factor_index and not Loops.find_untileable_axes(nest)[rows[#rows]] and rows[#rows]
  nest.outer, nest.sliding = Loops.create_loops(nest.parallel_axes, factor_index and steps or nil), factor_index or nil
  nest.inner = List.concat(
    Loops.create_loops(rows, row and { [row] = LOAD_SHARING_ROWS } or nil),
    { (create_vector_loop(nest, math.min(budget, 8))) }
  )
end

local function plan_transpose(nest, source_axis)
  local lanes = nest.isa.lanes
  local rows, columns =
    { variable = source_axis, step = lanes, vector = true },
    { variable = nest.vector_axis, step = lanes, vector = true }
  local other_loops = Loops.create_loops(List.without(List.without(nest.parallel_axes, source_axis), nest.vector_axis))
  nest.across = source_axis
  nest.outer = List.concat(
    other_loops,
    (Loops.create_block_loops({ rows }, 4)),
    (Loops.create_block_loops({ columns }, 4)),
    { rows, columns }
  )
end

local function find_axis_with_stride(nest, address, stride)
  return List.find(nest.parallel_axes, function(variable)
    return Size.get_stride(address, variable) == (stride or 1) and not LoopNest.bounds_another_loop(nest, variable)
  end)
end

local function vectorize_along_store(nest, target)
  nest.vector_axis = find_axis_with_stride(nest, nest.stores[1].address)
    or nest.vector_axis
    or nest.parallel_axes[#nest.parallel_axes]
  nest.isa = VectorIsa.choose(target, LoopNest.list_exprs(nest), nest.vector_axis)
  local store = nest.stores[1]
  local can_interleave = nest.vector_axis.extent == 2
    and not nest.reducer
    and nest.isa.ops[store.value.type].interleaves_stores
  local pair_axis = can_interleave and find_axis_with_stride(nest, store.address, 2)
  if pair_axis and VectorIsa.choose(target, LoopNest.list_exprs(nest), pair_axis) == nest.isa then
    nest.vector_axis = pair_axis
  end
end

-- A copy is a transpose if its source and destination are contiguous along different axes. Returns the source's axis.
local function find_transpose_axis(nest)
  local store = nest.stores[1]
  local source_axis, ops = find_axis_with_stride(nest, store.value.sizes[1]), nest.isa.ops[store.value.type]
  local is_transposed = source_axis
    and source_axis ~= nest.vector_axis
    and Size.get_stride(store.value.sizes[1], nest.vector_axis) ~= 2
    and store.value.uses[nest.vector_axis]
    and Size.get_stride(store.address, nest.vector_axis) == 1
  return is_transposed
      and ops.transpose
      and not next(Size.get_variables(source_axis.extent * nest.vector_axis.extent))
      and source_axis
    or nil
end

-- An element can be computed twice unless it is updated in place, as any operand of the library's own kernels may be.
---@param nest ScheduledNest|LoopNest
---@param target Target
local function allow_overlap(nest, target)
  local is_read = List.to_set(List.pluck(LoopNest.list_loads(nest), "tensor"))
  local is_possible = not target.reads_in_place
    and Loops.estimate_store_cost(nest) <= TILE_INSTRUCTIONS
    and not List.find(nest.stores, function(store)
      return store.overwrites or is_read[store.tensor]
    end)
  for _, loop in ipairs(nest.outer) do
    loop.may_overlap = is_possible and loop.step > 1 and not loop.tiles and (loop.vector or nest.sliding ~= nil)
  end
end

local schedule_cpu_nest

local function schedule_family(nest, target)
  local is_copy = not nest.reducer
    and #nest.stores == 1
    and nest.stores[1].value.op == "load"
    and #LoopNest.list_loads(nest) == 1
  if is_copy or not nest.vector_axis then
    vectorize_along_store(nest, target)
  end
  local source_axis = is_copy and find_transpose_axis(nest)
  if source_axis then
    nest.family = "transpose"
    plan_transpose(nest, source_axis)
    allow_overlap(nest, target)
  elseif nest.fast_path then
    nest.family, nest.inner = "checked", Loops.create_loops(nest.reduction_axes)
    plan_unrolled(nest)
    Loops.plan_blocks(nest)
  elseif not nest.reducer then
    nest.family = "map"
    local plan = #List.pluck(nest.parallel_axes, "is_unrolled") > 0 and plan_unrolled or plan_map
    plan(nest)
    allow_overlap(nest, target)
    use_autovectorization(nest.outer, target, true)
  elseif not List.index_of(nest.parallel_axes, nest.vector_axis) then
    nest.family = "reduce"
    plan_reduce(nest, target)
    use_autovectorization(nest.inner, target, true)
    Loops.plan_blocks(nest)
  elseif not LoopNest.is_contraction(nest) then
    nest.family = "window"
    if not (plan_row_interpolation(nest, target) or schedule_depthwise(nest, target) or plan_load_sharing(nest)) then
      plan_window(nest)
    end
    allow_overlap(nest, target)
    use_autovectorization(nest.outer, target, false)
    Loops.plan_blocks(nest)
  else
    nest.family, nest.interleaves = "contract", has_long_dependency_chains(nest)
    return schedule_contraction(nest, target)
  end
  return {}
end

---@param nest LoopNest
---@param target Target
---@return ScheduledNest[] nests `nest`, with the packing and epilogue nests that must run before and after it.
function schedule_cpu_nest(nest, target)
  ---@cast nest ScheduledNest
  LoopNest.coalesce(nest)
  if nest.sequential_kind or #nest.parallel_axes + #nest.reduction_axes == 0 then
    Loops.schedule_scalar(nest, target)
    if nest.sequential_kind then
      schedule_sequential(nest, target)
    end
    return { nest }
  end
  Loops.order_by_stride(nest)
  local function schedule_all(nests)
    return List.concat(table.unpack(List.map(nests, function(other)
      return schedule_cpu_nest(other, target)
    end)))
  end
  local epilogues = target.uses_blas and LoopNest.is_contraction(nest) and schedule_blas(nest)
  if epilogues then
    nest.isa = target.scalar
    return List.concat({ nest }, schedule_all(epilogues))
  end
  return List.concat(schedule_all(schedule_family(nest, target)), { nest })
end

return schedule_cpu_nest
