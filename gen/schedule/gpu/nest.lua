-- Maps a nest to a GPU launch: one work-item per result, one work-group per result, or one work-group per GEMM tile.
local DType = require("gen.ir.dtype")
local Expr = require("gen.ir.expr")
local List = require("gen.support.list")
local LoopNest = require("gen.ir.loop_nest")
local Loops = require("gen.schedule.loops")
local Size = require("gen.ir.size")
local Walk = require("gen.ir.walk")

local GpuSchedule = {}

---The variables that only one factor of a contraction uses, flattened into one dimension.
---@class GemmDimension
---@field factor Expr
---@field variables Polynomial[]
---@field count Size
---@field each integer The tile size of one work-item.
---@field width Size? The tile size of one work-group. The template sets this field and the following ones.
---@field panel Tensor? The work-group's tile of `factor`, in local memory.
---@field first Polynomial? The work-group's first index.
---@field own Polynomial? The work-item's first index, relative to `first`.

---The size of each dimension of a contraction's square work-group, which is derived from the device's limits.
GpuSchedule.WORKGROUP_SIZE = Size.symbol("OPF_SIDE", 8)

local MIN_WORKGROUP_REDUCTION_EXTENT, FULL_OCCUPANCY_RESULTS = 128, 2048
-- With a reduction tile of up to 1.5 times this size, the panels fit in the 32 KB of local memory that every device
-- has.
local TILE_BYTES = 64
local MIN_GEMM_TERMS, MAX_UNCOMPENSATED_TERMS, MAX_ITEM_TILE_SIZE, MIN_WORKGROUP_COUNT = 8, 4096, 8, 16

local function count_iterations(variables)
  return Size.product(Size.get_max_extents(variables))
end

local function uses_only(expr, allowed)
  for variable in pairs(Size.get_variables(expr)) do
    if not (allowed[variable] or variable.loop) then
      return false
    end
  end
  return true
end

-- Moves each guard condition of the product to the factor that uses its variables, which is then zero where it is
-- false.
local function list_guarded_factors(nest)
  local conditions, term = Walk.split_guard(nest.term, Expr.const(nest.term.type, 0))
  local factors = term.op == "mul" and List.slice(term.args, 1) or {}
  for _, condition in ipairs(conditions) do
    local factor, index = List.find(factors, function(candidate)
      return uses_only(condition, candidate.uses) and #Size.find_atoms(condition, "data") == 0
    end)
    if not index then
      return {}
    end
    factors[index] = Expr.guard({ condition }, factor, 0)
  end
  return factors
end

local function create_gemm_dimension(nest, factor, other)
  local variables = List.filter(nest.parallel_axes, function(variable)
    return factor.uses[variable] and not other.uses[variable]
  end)
  local count, item_tile_size = count_iterations(variables), MAX_ITEM_TILE_SIZE
  while item_tile_size > 1 and Size.estimate(count) <= item_tile_size * Size.estimate(GpuSchedule.WORKGROUP_SIZE) // 2 do
    item_tile_size = item_tile_size // 2
  end
  return Size.estimate(count) >= 4 and { factor = factor, variables = variables, count = count, each = item_tile_size }
    or nil
end

local function plan_reduction_tiles(nest)
  local steps, term_count, default_step = {}, 1, TILE_BYTES // DType.info[nest.term.type].bytes
  for index = #nest.reduction_axes, 1, -1 do
    local variable, max_step = nest.reduction_axes[index], (default_step * 3 // 2) // term_count
    local extent = Size.to_integer(variable.extent) or math.huge
    steps[variable] = extent <= max_step and extent or math.max(math.min(max_step, default_step), 1)
    if extent > max_step and extent < math.huge then
      steps[variable] = math.ceil(extent / math.ceil(extent / steps[variable]))
    end
    term_count = term_count * steps[variable]
  end
  return Loops.create_loops(nest.reduction_axes, steps)
end

---@param nest ScheduledNest
---@return Size
function GpuSchedule.count_workgroups(nest)
  local count = count_iterations(nest.batch or nest.parallel_axes)
  for _, dimension in ipairs(nest.sides or {}) do
    count = count * Size.ceil_div(dimension.count, dimension.each * GpuSchedule.WORKGROUP_SIZE)
  end
  return count
end

local function plan_contraction(nest)
  local is_candidate = LoopNest.is_rectangular(nest) and nest.reducer == "sum" and DType.is_float(nest.term.type)
  local a, b = table.unpack(
    is_candidate
        and Size.estimate(count_iterations(nest.reduction_axes)) >= MIN_GEMM_TERMS
        and list_guarded_factors(nest)
      or {}
  )
  local rows, columns = b and create_gemm_dimension(nest, a, b), b and create_gemm_dimension(nest, b, a)
  if not (rows and columns) then
    return false
  end
  local dimensions = { rows, columns }
  if List.index_of(rows.variables, nest.parallel_axes[#nest.parallel_axes]) then
    dimensions = { columns, rows }
  end
  nest.family, nest.sides, nest.inner = "contract", dimensions, plan_reduction_tiles(nest)
  nest.batch = List.filter(nest.parallel_axes, function(variable)
    return not List.index_of(List.concat(dimensions[1].variables, dimensions[2].variables), variable)
  end)
  nest.compensation_condition = count_iterations(nest.reduction_axes) - MAX_UNCOMPENSATED_TERMS - 1
  -- Compensated sums need three times the registers, and a small GEMM needs more work-groups.
  if
    not Size.is_refutable(nest.compensation_condition)
    or Size.estimate(GpuSchedule.count_workgroups(nest)) < MIN_WORKGROUP_COUNT
  then
    dimensions[1].each = math.min(dimensions[1].each, MAX_ITEM_TILE_SIZE // 2)
  end
  return true
end

local function has_contiguous_reduction(nest)
  return List.find(Walk.list_loads({ nest.term }), function(load)
    local parallel_stride = nest.parallel_axes[1]
        and LoopNest.estimate_stride(load.sizes[1], nest.parallel_axes[#nest.parallel_axes])
      or math.huge
    return LoopNest.estimate_stride(load.sizes[1], nest.reduction_axes[#nest.reduction_axes]) == 1
      and parallel_stride > 1
  end)
end

---@param nest ScheduledNest
function GpuSchedule.schedule_nest(nest)
  LoopNest.coalesce(nest)
  Loops.order_by_stride(nest)
  nest.family, nest.outer, nest.inner, nest.blocks = "map", {}, Loops.create_loops(nest.reduction_axes), {}
  if not nest.reducer or nest.sequential_kind or plan_contraction(nest) then
    return
  end
  local is_long = (Size.to_integer(count_iterations(nest.reduction_axes)) or math.huge)
    >= MIN_WORKGROUP_REDUCTION_EXTENT
  local has_few_results = Size.estimate(count_iterations(nest.parallel_axes)) < FULL_OCCUPANCY_RESULTS
  if is_long and (has_few_results or has_contiguous_reduction(nest)) then
    nest.family = "reduce"
  else
    Loops.plan_blocks(nest)
  end
end

return GpuSchedule
