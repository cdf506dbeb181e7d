-- Plans the nests whose reduction order is fixed: scatters, prefix sums and top-k.
local List = require("gen.support.list")
local LoopNest = require("gen.ir.loop_nest")
local Loops = require("gen.schedule.loops")
local Reducers = require("gen.ir.reducers")
local Size = require("gen.ir.size")
local VectorIsa = require("gen.target.vector_isa")
local Walk = require("gen.ir.walk")

local VECTORS_PER_TILE, STEPS_PER_TILE = 4, 4

local function try_vectorize(nest, target, vector_axis, required_op)
  local isa = vector_axis and VectorIsa.choose(target, { nest.term }, vector_axis)
  local ops = isa and isa.ops[nest.term.type]
  local is_long = vector_axis and (Size.to_integer(vector_axis.extent) or math.huge) > 2
  if is_long and isa.lanes > 1 and (not required_op or ops[required_op]) then
    nest.vector_axis, nest.isa = vector_axis, isa
    return { variable = vector_axis, step = (required_op == "any" and 1 or VECTORS_PER_TILE) * isa.lanes, vector = true }
  end
end

local function find_contiguous_axis(nest, variables)
  return List.find(variables, function(variable)
    return math.abs(Size.to_integer(Size.get_stride(nest.stores[1].address, variable) or variable) or 0) == 1
  end)
end

local planners = {}

-- Updates that may collide keep their order. The parallel loops go outside or inside them according to the source
-- strides.
function planners.scatter(nest, target)
  local vector_axis =
    find_contiguous_axis(nest, List.concat(nest.parallel_axes, { nest.reduction_axes[#nest.reduction_axes] }))
  local conditions = Walk.split_guard(nest.term, Reducers.get_identity(nest.reducer, nest.term.type))
  local is_guarded = vector_axis
    and List.find(conditions, function(condition)
      return Size.get_variables(condition)[vector_axis]
    end)
  local vector_loop = not is_guarded and try_vectorize(nest, target, vector_axis)
  if vector_loop then
    vector_loop.has_unrolled_tail, nest.gathers_rows = true, LoopNest.is_row_gather(nest, nest.stores[1].address)
  end
  local highest_rank_load = List.min_by(LoopNest.list_loads(nest), function(load)
    return -#List.filter(List.concat(nest.parallel_axes, nest.reduction_axes), function(variable)
      return load.uses[variable]
    end)
  end)
  local address = highest_rank_load and highest_rank_load.sizes[1] or nest.stores[1].address
  local outer_axes, inner_axes = {}, {}
  for _, variable in ipairs(Loops.sort_by_stride(nest, nest.parallel_axes, address)) do
    local is_outer = not nest.reduction_axes[1]
      or LoopNest.estimate_stride(address, variable) > LoopNest.estimate_stride(address, nest.reduction_axes[1])
    table.insert(is_outer and outer_axes or inner_axes, variable)
  end
  local order = List.concat(outer_axes, nest.reduction_axes, inner_axes)
  nest.outer, nest.inner =
    List.concat(Loops.create_loops(List.without(order, nest.vector_axis)), { vector_loop or nil }), {}
  local last = nest.outer[#nest.outer]
  if
    last
    and not vector_loop
    and #conditions == 0
    and #target.vectors > 0
    and not Loops.find_untileable_axes(nest)[last.variable]
  then
    last.step = STEPS_PER_TILE
  end
end

function planners.running(nest, target)
  local vector_axis = find_contiguous_axis(nest, List.concat(nest.reduction_axes, nest.parallel_axes))
  local vector_loop = try_vectorize(nest, target, vector_axis, vector_axis == nest.along and "rises" or nil)
  local is_parallel_vector_axis = vector_loop and vector_axis ~= nest.along
  nest.outer = List.concat(
    Loops.create_loops(List.without(nest.parallel_axes, nest.vector_axis)),
    { is_parallel_vector_axis and vector_loop or nil }
  )
  nest.inner = {
    not is_parallel_vector_axis and vector_loop
      or { variable = nest.along, step = is_parallel_vector_axis and 2 or STEPS_PER_TILE },
  }
end

function planners.ranking(nest, target)
  nest.inner = { try_vectorize(nest, target, nest.along, "any") or nest.inner[1] }
end

---@param nest ScheduledNest Already has a scalar schedule.
---@param target Target
local function schedule_sequential(nest, target)
  planners[nest.sequential_kind](nest, target)
end

return schedule_sequential
