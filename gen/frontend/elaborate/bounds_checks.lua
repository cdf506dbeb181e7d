-- Inserts bounds checks. Each index is proved to be in range, or becomes a requirement on the sizes, or, if it is
-- data-dependent, is checked by a statement that runs first. Integer divisors get a similar run-time check for 0.
local DType = require("gen.ir.dtype")
local Expr = require("gen.ir.expr")
local Graph = require("gen.ir.graph")
local List = require("gen.support.list")
local Primitives = require("gen.ir.primitives")
local Size = require("gen.ir.size")
local SizePrinter = require("gen.ir.size_printer")

local BoundsChecks = {}

local function add_check(graph, tensor, status, assumptions, is_invalid)
  local body = Expr.guard(assumptions, Expr.cast(is_invalid, "i32"), 0)
  local reduction_axes = List.filter(
    List.concat(tensor.statement.parallel_axes, tensor.statement.reduction_axes),
    function(variable)
      return body.uses[variable]
    end
  )
  local check = graph:define(
    "invalid",
    {},
    { parallel_axes = {}, reduction_axes = reduction_axes, index = {}, reducer = "max", body = body }
  )
  check.status, check.is_materialized, check.after = status, true, List.slice(tensor.after, 1)
  table.insert(tensor.after, check)
end

local function is_implied(condition, assumptions)
  return Size.is_provable(condition)
    or List.find(assumptions, function(assumption)
        return Size.is_provable(condition - assumption)
      end)
      ~= nil
end

local function check_index(graph, tensor, source, axis, index, assumptions)
  local size = source.shape[axis]
  local unproven_conditions = List.filter({ index, size - 1 - index }, function(condition)
    return not is_implied(condition, assumptions)
  end)
  for _, condition in ipairs(unproven_conditions) do
    local lower_bound = Size.get_bound(condition, false)
    if not lower_bound then
      local value = Expr.cast(index.kind == "data" and index.expr or index, "i64")
      local is_invalid =
        Expr.apply("shift_down", Expr.apply("bitwise_or", value, Expr.apply("sub", size - 1, value)), 63)
      return add_check(graph, tensor, "OPF_BAD_INDEX", assumptions, is_invalid)
    end
    -- The requirement also holds if any extent is 0, since an empty loop performs no loads.
    for _, variable in ipairs(List.concat(tensor.statement.parallel_axes, tensor.statement.reduction_axes)) do
      lower_bound = Size.max(lower_bound, -variable.extent)
    end
    local message = "the index %s goes outside axis %d of '%s', which is %s"
    graph:require(
      lower_bound,
      message:format(SizePrinter.format_for_message(index), axis - 1, source.name, Graph.describe(source))
    )
  end
end

---@param graph Graph
---@param tensor Tensor A newly defined tensor.
---@return Tensor checked_tensor A tensor with the same statement, ordered after its checks.
function BoundsChecks.attach(graph, tensor)
  local function check_expr(expr, assumptions, visited)
    if visited[expr] then
      return
    end
    visited[expr] = true
    for _, size in ipairs(expr.sizes) do
      for _, atom in ipairs(Size.find_atoms(size, "data")) do
        check_expr(atom.expr, assumptions, visited)
      end
    end
    for arg_index, arg in ipairs(expr.args) do
      local is_guarded = expr.op == "guard" and arg_index == 1
      check_expr(arg, is_guarded and List.concat(assumptions, expr.sizes) or assumptions, is_guarded and {} or visited)
    end
    for axis, index in ipairs(expr.op == "load" and expr.sizes or {}) do
      check_index(graph, tensor, expr.tensor, axis, index, assumptions)
    end
    if Primitives.is_division(expr.op) and DType.is_integer(expr.type) and (expr.args[2].value or 0) == 0 then
      add_check(graph, tensor, "OPF_DIVISION_BY_ZERO", assumptions, Expr.apply("eq", expr.args[2], 0))
    end
  end
  check_expr(tensor.statement.body, {}, {})
  for axis, index in ipairs(tensor.statement.sequential_kind and tensor.statement.index or {}) do
    if #Size.find_atoms(index, "data") > 0 then
      check_expr(Expr.from(index), {}, {})
      check_index(graph, tensor, tensor, axis, index, {})
    end
  end
  if #tensor.after == 0 then
    return tensor
  end
  local checked_tensor = graph:define(tensor.name, tensor.shape, tensor.statement)
  checked_tensor.after = tensor.after
  return checked_tensor
end

return BoundsChecks
