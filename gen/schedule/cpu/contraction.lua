-- Plans a contraction: its register tile, its cache blocking, and the packing of its operands.
local DType = require("gen.ir.dtype")
local Graph = require("gen.ir.graph")
local List = require("gen.support.list")
local LoopNest = require("gen.ir.loop_nest")
local Loops = require("gen.schedule.loops")
local Packing = require("gen.schedule.cpu.packing")
local Program = require("gen.ir.program")
local Size = require("gen.ir.size")
local Targets = require("gen.target.registry")
local VectorIsa = require("gen.target.vector_isa")
local Walk = require("gen.ir.walk")
local choose_register_tile = require("gen.schedule.cpu.register_tile")
local order_cache_blocks = require("gen.schedule.cpu.cache_blocks")

local TERMS_PER_BLOCK = 256
-- With more blocks than this, adding their partial sums is too inaccurate without Kahan compensation.
local MAX_UNCOMPENSATED_BLOCKS = 256
local MAX_UNROLLED_TERMS, MAX_UNROLLED_PRODUCTS = 9, 130

local function count_tiles(variables, tile_sizes)
  local total = 1
  for _, variable in ipairs(variables) do
    total = total * math.ceil(Loops.estimate_extent(variable) / (tile_sizes and tile_sizes[variable] or 1))
  end
  return total
end

local function filter_by_use(load, variables, is_used)
  return List.filter(variables, function(variable)
    return (load.uses[variable] or false) == is_used
  end)
end

-- Packing is profitable if an operand's reduction stride is large enough to cause cache set conflicts, and enough tiles
-- read it to amortise the copy.
local function should_pack(nest, target, load, tile_sizes, term_count)
  local reduction_axes = filter_by_use(load, nest.reduction_axes, true)
  local step = #reduction_axes > 0 and Size.get_stride(load.sizes[1], reduction_axes[#reduction_axes]) or 0
  local stride_bytes = math.abs(Size.to_integer(step) or math.huge) * DType.info[load.type].bytes
  local unused_axes = filter_by_use(load, nest.parallel_axes, false)
  -- If the sizes are dynamic, they may be large, and packing costs little if they are small.
  local is_dynamic = stride_bytes == math.huge
    and load.uses[nest.vector_axis]
    and not Size.to_integer(Size.product(List.pluck(unused_axes, "extent")))
  local loop = nest.execution_scope.loop
  local is_loop_invariant = loop
    and not (load.uses[loop.counter] or load.tensor.role or load.tensor.execution_scope == nest.execution_scope)
  local read_count = count_tiles(unused_axes, tile_sizes)
    * (is_loop_invariant and Loops.estimate_extent(loop.counter) or 1)
  return stride_bytes >= 8 * Targets.CACHE_LINE
    and stride_bytes * term_count > target.cache.l1
    and (is_dynamic or read_count >= 12)
end

local function pack_operands(nest, target, tile_sizes, term_count)
  local copies, is_packed = {}, {}
  for _, load in ipairs(Walk.list_loads({ nest.term })) do
    local tiled = List.filter(nest.parallel_axes, function(variable)
      return load.uses[variable] and (variable == nest.vector_axis or (tile_sizes[variable] or 1) > 1)
    end)
    local panel_axis = #tiled == 1 and tiled[1] or load.uses[nest.vector_axis] and nest.vector_axis
    local is_vector = panel_axis == nest.vector_axis
    local is_profitable = is_vector
        and (Size.get_stride(load.sizes[1], panel_axis) ~= 1 or load.tensor.execution_scope == Program.PREPARE)
      or should_pack(nest, target, load, tile_sizes, term_count)
    local must_read_in_place = target.reads_in_place and load.tensor.execution_scope == Program.PREPARE
    if
      panel_axis
      and is_profitable
      and not must_read_in_place
      and #filter_by_use(load, nest.reduction_axes, true) > 0
      and Packing.is_possible(nest, load)
    then
      List.extend(copies, Packing.pack_operand(nest, load, panel_axis, tile_sizes[panel_axis]))
      is_packed[panel_axis] = true
    end
  end
  return copies, is_packed
end

local function plan_reduction_loops(nest, accumulator_count)
  local steps, unroll_factor, is_untileable = {}, 1, Loops.find_untileable_axes(nest)
  for index = #nest.reduction_axes, 1, -1 do
    local variable = nest.reduction_axes[index]
    unroll_factor = unroll_factor * (Size.to_integer(variable.extent) or math.huge)
    if
      is_untileable[variable]
      or unroll_factor == 0
      or unroll_factor > MAX_UNROLLED_TERMS
      or unroll_factor * accumulator_count > MAX_UNROLLED_PRODUCTS
    then
      break
    end
    steps[variable] = variable.extent
  end
  return Loops.create_loops(nest.reduction_axes, steps)
end

-- Between reduction blocks, the partial sums are stored in the result, or else in a scratch tensor.
local function plan_partial_sums(nest, block_count)
  local order = List.concat(List.without(nest.parallel_axes, nest.vector_axis), { nest.vector_axis })
  local shape = Size.get_max_extents(order)
  local function create_scratch(name)
    local tensor =
      Graph.create_tensor({ name = name, type = nest.term.type, shape = shape, execution_scope = nest.execution_scope })
    return { tensor = tensor, address = Size.flatten_index(order, shape) }
  end
  nest.partial = List.find(nest.stores, function(store)
    return not store.overwrites
      and store.tensor.type == nest.term.type
      and Size.get_stride(store.address, nest.vector_axis) == 1
  end) or create_scratch("partial")
  nest.compensation_condition = block_count - MAX_UNCOMPENSATED_BLOCKS - 1
  nest.compensation = not Size.is_refutable(nest.compensation_condition)
      and DType.is_float(nest.term.type)
      and create_scratch("lost")
    or nil
end

---@param nest ScheduledNest
---@param target Target
---@return LoopNest[] copies The packing nests, which must run before `nest`.
local function schedule_contraction(nest, target)
  local loads = Walk.list_loads({ nest.term })
  local broadcast = assert(List.find(loads, function(load)
    return not load.uses[nest.vector_axis]
  end))
  nest.reduction_axes = Loops.sort_by_stride(nest, nest.reduction_axes, broadcast.sizes[1])
  local term_count = math.max(
    math.min(
      Size.to_integer(Size.product(List.pluck(nest.reduction_axes, "extent"))) or TERMS_PER_BLOCK,
      TERMS_PER_BLOCK
    ),
    1
  )
  local tile_sizes, accumulator_count = choose_register_tile(nest, target, term_count), 1
  for _, count in pairs(tile_sizes) do
    accumulator_count = accumulator_count * count
  end
  accumulator_count = accumulator_count * (target.autovectorize_width or 1)
  tile_sizes[nest.vector_axis] = tile_sizes[nest.vector_axis] * VectorIsa.get_effective_width(target, nest.isa)
  local copies, is_packed = pack_operands(nest, target, tile_sizes, term_count)
  local parallel_axes = nest.parallel_axes
  nest.parallel_axes = {}
  LoopNest.coalesce(nest)
  nest.parallel_axes, nest.inner = parallel_axes, plan_reduction_loops(nest, accumulator_count)

  local budget = TERMS_PER_BLOCK
  for _, loop in ipairs(nest.inner) do
    budget = math.max(budget // loop.step, 1)
  end
  local blocks, block_count = Loops.create_block_loops(nest.inner, budget)
  if #blocks > 0 then
    plan_partial_sums(nest, block_count)
  end

  local batch, rows = {}, {}
  for _, loop in ipairs(Loops.create_loops(List.without(nest.parallel_axes, nest.vector_axis), tile_sizes)) do
    local is_batch = loop.step == 1
      and (LoopNest.bounds_another_loop(nest, loop.variable) or List.all(loads, function(load)
        return load.uses[loop.variable]
      end))
      and not next(Size.get_variables(loop.variable.extent))
    loop.balanced = not is_packed[loop.variable]
    table.insert(is_batch and batch or rows, loop)
  end
  local columns = { variable = nest.vector_axis, step = tile_sizes[nest.vector_axis], vector = nest.isa.lanes > 1 }
  nest.blocks = blocks
  nest.outer =
    List.concat(batch, order_cache_blocks(nest, target, batch, rows, columns, is_packed[nest.vector_axis]), { columns })
  return copies
end

return schedule_contraction
