-- Converts an op's `derivatives` into the rules that automatic differentiation calls.
local Broadcast = require("gen.frontend.elaborate.broadcast")
local DType = require("gen.ir.dtype")
local Diagnostic = require("gen.support.diagnostic")
local Executor = require("gen.frontend.elaborate.executor")
local Expr = require("gen.ir.expr")
local Gradients = require("gen.autodiff.gradients")
local Graph = require("gen.ir.graph")
local List = require("gen.support.list")
local ScatterSolver = require("gen.ir.scatter_solver")
local Syntax = require("gen.frontend.parse.syntax")
local Value = require("gen.frontend.elaborate.value")

local Derivative = {}

-- In index notation, a bare expression is accumulated into the gradient at the indices with which the formula reads
-- `input`.
function Derivative.to_block(op, input, derivative)
  local function find_subscript(trees, name)
    for _, tree in ipairs(trees) do
      local found = List.find(Syntax.list_nodes(tree), function(node)
        return node.kind == "subscript" and (node.base.name == name or not name and not op.broadcasts)
      end)
      if found then
        return found
      end
    end
  end
  local tree, name = derivative.expression, "d" .. input
  if not tree then
    return derivative.block
  end
  local input_subscript = op.source.formula and find_subscript({ tree }) and find_subscript(op.block, input)
  return {
    input_subscript and {
      kind = "indexed",
      name = name,
      items = input_subscript.items,
      operator = "+=",
      value = tree,
      location = tree.location,
    } or { kind = "assign", targets = { { name = name } }, value = tree, location = tree.location },
  }
end

function Derivative.is_zero(derivative)
  return derivative.expression and derivative.expression.kind == "literal" and derivative.expression.value == 0
end

---Evaluates the declared derivative for one input.
---@param scope Scope The scope after the op's formula has run.
---@param input string
---@param outputs any[]
---@param gradients any[] One for each output.
---@return any
function Derivative.evaluate(scope, input, outputs, gradients)
  local op, child_scope = assert(scope.op), scope:create_child()
  local derivative = op.derivatives[input]
  for index, declaration in ipairs(op.outputs) do
    local output, original = outputs[index], scope:get(declaration.name)
    child_scope.values[declaration.name], child_scope.values["d" .. declaration.name] = output, gradients[index]
    if Graph.is_tensor(output) and Graph.is_tensor(original) then
      local axis_map = scope:form(declaration.name, original)
      child_scope.named_axis_maps[declaration.name] = { tensor = output, form = axis_map }
      child_scope.named_axis_maps["d" .. declaration.name] = { tensor = gradients[index], form = axis_map }
    end
  end
  local input_binding = scope.named_axis_maps[input]
  child_scope.results["d" .. input] = input_binding
    and function()
      return { shape = input_binding.tensor.shape, type = input_binding.tensor.type, form = input_binding.form }
    end
  Executor.execute_block(child_scope, Derivative.to_block(op, input, derivative))
  local result = child_scope.values["d" .. input]
  if result == nil then
    Diagnostic.raise_at(derivative.location, "the derivative for '%s' never assigns 'd%s'", input, input)
  end
  return result
end

-- Sums a gradient over the axes along which `input` was broadcast.
local function unbroadcast(graph, gradient, input)
  local shape = Broadcast.combine_shapes(graph, { gradient.shape, input.shape })
    or Diagnostic.raise("the derivative is %s, but its input is %s", Value.format(gradient), Value.format(input))
  local index, variables = Graph.create_indices(shape)
  return graph:define(
    "grad_" .. input.name,
    input.shape,
    ScatterSolver.solve({
      shape = input.shape,
      index = Broadcast.align_index(index, input.shape),
      variables = variables,
      reducer = "sum",
      body = Expr.cast(Expr.load(gradient, Broadcast.align_index(index, gradient.shape)), input.type),
    })
  )
end

-- If `derivative` references the gradients of only some outputs, the others are differentiated through the formula.
function Derivative.covers_output(op, derivative, output)
  local referenced_names =
    List.to_set(List.pluck(Syntax.list_block_nodes(derivative.block or { derivative.expression }), "name"))
  return referenced_names["d" .. output.name]
    or not List.find(op.outputs, function(other)
      return referenced_names["d" .. other.name]
    end)
end

---@class CustomGradient
---@field inputs Tensor[]
---@field rule fun(graph: Graph, output: Tensor, gradient: Tensor, requires_gradient: function): {source: Tensor, gradient: Tensor}[]

---Attaches the op's declared derivatives to its tensor results. Inputs without one are differentiated through the
---formula.
---@param scope Scope The scope after the op's formula has run.
---@param results any[]
---@return Tensor[] outputs
function Derivative.attach(scope, results)
  local op, names = assert(scope.op), {}
  local inputs = List.filter_map(op.inputs, function(declaration)
    local input = scope.values[declaration.name]
    names[input] = declaration.name
    return Graph.is_tensor(input) and DType.is_float(input.type) and input or nil
  end)
  local outputs = List.map(results, function(result)
    return scope.graph:copy(Executor.to_tensor(scope.graph, result))
  end)
  local function evaluate_declared_derivative(graph, output, gradient, input)
    local gradients = List.map(outputs, function(other)
      return other == output and gradient or graph:define_filled("zero", other, 0)
    end)
    return unbroadcast(
      graph,
      Executor.to_tensor(graph, Derivative.evaluate(scope, names[input], outputs, gradients)),
      input
    )
  end
  local function compute_gradients(graph, output, gradient, requires_gradient)
    local contributions, autodiff_inputs = {}, {}
    for _, input in ipairs(List.filter(inputs, requires_gradient)) do
      local derivative = op.derivatives[names[input]]
      derivative = derivative
          and Derivative.covers_output(op, derivative, op.outputs[List.index_of(outputs, output)])
          and derivative
        or nil
      autodiff_inputs[#autodiff_inputs + 1] = not derivative and input or nil
      if derivative and not Derivative.is_zero(derivative) then
        local input_gradient = Diagnostic.call_with_location(
          derivative.location,
          evaluate_declared_derivative,
          graph,
          output,
          gradient,
          input
        )
        contributions[#contributions + 1] = { source = input, gradient = input_gradient }
      end
    end
    for index, input_gradient in
      ipairs(Gradients.compute(graph, Graph.list_operands(output), { gradient }, autodiff_inputs, inputs))
    do
      contributions[#contributions + 1] = { source = autodiff_inputs[index], gradient = input_gradient }
    end
    return contributions
  end
  for _, output in ipairs(outputs) do
    output.custom = { inputs = inputs, rule = compute_gradients }
  end
  return outputs
end

return Derivative
