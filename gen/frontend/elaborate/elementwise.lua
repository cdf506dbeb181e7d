-- Applies a scalar computation to every element of broadcast tensors.
local BoundsChecks = require("gen.frontend.elaborate.bounds_checks")
local Broadcast = require("gen.frontend.elaborate.broadcast")
local Diagnostic = require("gen.support.diagnostic")
local Expr = require("gen.ir.expr")
local Graph = require("gen.ir.graph")
local List = require("gen.support.list")
local SizePrinter = require("gen.ir.size_printer")
local Value = require("gen.frontend.elaborate.value")

local Elementwise = {}

-- A scan's iteration variable has the same value for all elements of a statement.
local function is_uniform(variables)
  for variable in pairs(variables) do
    if not variable.loop then
      return false
    end
  end
  return true
end

---Returns whether `operands` are tensors, as opposed to the scalar elements in a formula.
---@param operands any[]
---@return boolean
function Elementwise.has_tensor_operands(operands)
  return List.find(operands, Graph.is_tensor) ~= nil
    and List.all(operands, function(operand)
      if Expr.is_expr(operand) then
        return (operand.weak or operand.op == "const") and is_uniform(operand.uses)
      end
      return type(operand) ~= "table" or is_uniform((operand.size or operand).uses or {})
    end)
end

---@param graph Graph
---@param label string The name of the operation in error messages.
---@param operands any[] Tensors, and values that are the same for every element.
---@param compute fun(scalars: any[]): any[]
---@return Tensor[]
function Elementwise.map(graph, label, operands, compute)
  local tensors = List.filter(operands, Graph.is_tensor)
  local shape, first_index, second_index = Broadcast.combine_shapes(graph, List.pluck(tensors, "shape"))
  if not shape then
    local a, b =
      SizePrinter.format_shape(tensors[first_index].shape), SizePrinter.format_shape(tensors[second_index].shape)
    local hint = (a .. b):find("%a") and not graph.checks_sizes_at_run_time and " (a named size matches only itself)"
      or ""
    Diagnostic.raise("%s cannot broadcast the shapes %s and %s together%s", label, a, b, hint)
  end
  ---@cast shape -nil
  local index, parallel_axes = Graph.create_indices(shape)
  local scalars = List.map(operands, function(operand)
    return Graph.is_tensor(operand) and Expr.load(operand, Broadcast.align_index(index, operand.shape, graph))
      or operand
  end)
  return List.map(compute(scalars), function(result)
    local statement =
      { parallel_axes = parallel_axes, reduction_axes = {}, index = index, body = Value.to_scalar(result) }
    return BoundsChecks.attach(graph, graph:define(label:match("^[%w_]+$") or "value", shape, statement))
  end)
end

return Elementwise
