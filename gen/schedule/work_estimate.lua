-- Estimates the work of a step: its operation count, and the size in bytes of the tensors that it accesses.
local List = require("gen.support.list")
local Plan = require("gen.schedule.plan")
local Primitives = require("gen.ir.primitives")
local Size = require("gen.ir.size")
local Storage = require("gen.ir.storage")
local Walk = require("gen.ir.walk")

local function list_primitives(exprs)
  return List.filter(Walk.list_subexprs(exprs), function(subexpr)
    return Primitives.by_name[subexpr.op]
  end)
end

local function count_iterations(variables)
  return Size.product(Size.get_max_extents(variables))
end

local function count_executions(execution_scope)
  return execution_scope.loop and execution_scope.loop.counter.extent * count_executions(execution_scope.outside) or 1
end

---Each primitive, including a math function, counts as one operation.
---@param step Step
---@return Size operations, Size bytes
local function estimate_work(step)
  if step.whole then
    step = step.whole --[[@as Step]]
  end
  local term, variables = not step.fast_path and step.term or nil, List.concat(step.parallel_axes, step.reduction_axes)
  -- The points of a tile share the operations of a Winograd transform.
  local tile_axes = List.filter(step.parallel_axes, function(variable)
    return not variable.is_unrolled
  end)
  local operation_count = #list_primitives(List.pluck(step.stores, "value"))
      * count_iterations(step.fast_path and step.parallel_axes or tile_axes)
    + #list_primitives({ step.fast_path }) * count_iterations(tile_axes)
  -- Loop-invariant subexpressions of a reduction are hoisted, so each counts only for the loops that it depends on.
  for _, subexpr in ipairs(list_primitives({ term })) do
    operation_count = operation_count
      + count_iterations(List.filter(variables, function(variable)
        return subexpr.uses[variable]
      end))
  end
  operation_count = operation_count + (term and step.reducer ~= "last" and count_iterations(variables) or 0)
  local bytes, execution_count = 0, count_executions(step.execution_scope) ---@type Size, Size
  for _, tensor in
    ipairs(
      step.family == "border" and {}
        or List.unique(List.concat(List.pluck(step.stores, "tensor"), (select(2, Plan.list_accessed_tensors(step)))))
    )
  do
    local is_sliced = step.execution_scope.loop
      and tensor.shape[1] == execution_count
      and (tensor.role == "stack" or tensor.execution_scope ~= step.execution_scope)
    bytes = bytes + Storage.count_bytes(tensor) * (is_sliced and 1 or execution_count)
  end
  return operation_count * execution_count, bytes
end

return estimate_work
