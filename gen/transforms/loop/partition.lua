-- Splits a loop at the index where a guard changes value, so that the partitions of a concatenation, a padding or a
-- triangular matrix, and the interior of a padded window, run without the guard.
local Expr = require("gen.ir.expr")
local List = require("gen.support.list")
local LoopNest = require("gen.ir.loop_nest")
local Size = require("gen.ir.size")
local VectorIsa = require("gen.target.vector_isa")
local Walk = require("gen.ir.walk")

local MAX_PARTITIONS, MIN_ITERATIONS = 24, 48
-- A loop of at most this extent is unrolled, which also resolves its guards.
local MAX_UNROLLED_EXTENT = 4
-- A split index that varies by row leaves two loop tails in each row, so masks are faster for a cheap nest.
local MIN_SKEWED_EXTENT, MIN_SKEWED_COST = 64, 8

---@class Cut
---@field variable Polynomial
---@field condition Size
---@field at Size
---@field is_true_above boolean
---@field exact boolean `condition` is always false on the other side of `at`; otherwise it may be true or false there.

local function uses_any(size, variables)
  return List.find(variables, function(variable)
    return Size.get_variables(size)[variable]
  end) ~= nil
end

---@return Cut?
local function compute_split(nest, condition, variable)
  local stride, is_vector_axis =
    Size.to_integer(Size.get_stride(condition, variable) or variable), variable == nest.vector_axis
  local extent = Size.estimate(Size.get_bound(variable.extent, true) or 0)
  if
    not stride
    or stride == 0
    or variable.is_unrolled
    or LoopNest.bounds_another_loop(nest, variable)
    or (not is_vector_axis and extent <= MAX_UNROLLED_EXTENT)
  then
    return nil
  end
  local offset = condition - stride * variable
  local is_skewed, is_exact = uses_any(offset, nest.parallel_axes), not uses_any(offset, nest.reduction_axes)
  local is_expensive = extent >= MIN_SKEWED_EXTENT and Walk.estimate_cost(LoopNest.list_exprs(nest)) >= MIN_SKEWED_COST
  local is_profitable = is_skewed and not nest.reducer and is_expensive or not is_skewed and not nest.sequential_kind
  if (is_skewed or not is_exact) and not (is_vector_axis and is_profitable) then
    return nil
  end
  local min_offset = is_exact and offset or Size.get_bound(offset, false)
  local split_index = min_offset and (stride > 0 and Size.ceil_div(-min_offset, stride) or min_offset // -stride + 1)
  return split_index
    and {
      variable = variable,
      condition = condition,
      at = Size.min(Size.max(split_index, 0), variable.extent),
      is_true_above = stride > 0,
      exact = is_exact,
    }
end

-- An index modulo the row length wraps around once per row, and is affine on each side of that point.
local function find_wrap_condition(nest, variable)
  for _, load in ipairs(LoopNest.list_loads(nest)) do
    for _, remainder in ipairs(Size.find_atoms(load.sizes[1], "mod")) do
      local offset, modulus = Size.to_integer(remainder.operands[1] - variable), Size.to_integer(remainder.operands[2])
      if offset and modulus and offset % modulus > 0 and Size.is_provable(modulus - variable.extent) then
        return variable + offset % modulus - modulus
      end
    end
  end
end

-- The vector axis is split last, so that rows stay in one partition where possible.
local function find_split(nest)
  local variables =
    List.concat(nest.parallel_axes, nest.sequential_kind and nest.reducer ~= "last" and nest.reduction_axes or {})
  local guards = List.filter(
    Walk.list_subexprs(nest.term and { nest.term } or LoopNest.list_exprs(nest)),
    function(subexpr)
      return subexpr.op == "guard"
    end
  )
  for _, variable in
    ipairs(List.sort_by(variables, function(candidate)
      return candidate == nest.vector_axis and 1 or 0
    end))
  do
    local wrap_condition = find_wrap_condition(nest, variable)
    local wrap_split = wrap_condition
      and not Size.is_refutable(wrap_condition)
      and compute_split(nest, wrap_condition, variable)
    if wrap_split then
      return wrap_split
    end
    for index = #guards, 1, -1 do
      for _, condition in ipairs(guards[index].sizes) do
        local split = #Size.find_atoms(condition, "data") == 0 and compute_split(nest, condition, variable)
        if split then
          return split
        end
      end
    end
  end
end

local function create_guard_simplifier(condition)
  return Walk.create_rewriter({
    after = function(subexpr)
      if subexpr.op == "guard" then
        return List.index_of(subexpr.sizes, -1 - condition) and subexpr.args[2]
          or Expr.guard(List.without(subexpr.sizes, condition), subexpr.args[1], subexpr.args[2])
      end
    end,
  })
end

local function create_partition(nest, split, is_above)
  local first = is_above and split.at or 0
  local extent, is_condition_true =
    is_above and split.variable.extent - split.at or split.at, is_above == split.is_true_above
  if extent == 0 then
    return nil
  end
  local partition = LoopNest.copy(nest)
  if is_condition_true or split.exact then
    LoopNest.rewrite(partition, create_guard_simplifier(is_condition_true and split.condition or -1 - split.condition))
  end
  LoopNest.restrict_loop(partition, split.variable, first, extent)
  return partition, is_condition_true or split.exact
end

---@param nest LoopNest
---@param target Target
---@return LoopNest[]
local function partition_loops(nest, target)
  local iterations =
    Size.estimate(Size.product(Size.get_max_extents(List.concat(nest.parallel_axes, nest.reduction_axes))))
  if iterations < MIN_ITERATIONS or nest.along or nest.fast_path or nest.status or LoopNest.is_contraction(nest) then
    return { nest }
  end
  local partitions, partition_count = {}, 1
  local function split_recursively(current, may_split)
    local split = may_split and partition_count < MAX_PARTITIONS and find_split(current)
    if not split then
      if current ~= nest and current.vector_axis and not current.reducer then
        local is_short = (Size.to_integer(current.vector_axis.extent) or math.huge) <= 2
        current.isa = is_short and target.scalar
          or VectorIsa.choose(target, LoopNest.list_exprs(current), current.vector_axis)
      end
      local store = #current.stores == 1 and current.stores[1]
      partitions[#partitions + 1] = not (store and store.value == Expr.load(store.tensor, { store.address }))
          and current
        or nil
      return
    end
    partition_count = partition_count + 1
    for _, is_above in ipairs({ false, true }) do
      local partition, is_guard_removed = create_partition(current, split, is_above)
      if partition then
        split_recursively(partition, is_guard_removed)
      end
    end
  end
  split_recursively(nest, true)
  return partitions
end

return partition_loops
