-- Elaborates every sample to record which subexpressions of the op table are elementwise arithmetic, and on which
-- types. Those get fused kernels. Other types run unfused, with one kernel per operator.
local Arguments = require("gen.frontend.elaborate.arguments")
local Call = require("gen.frontend.elaborate.call")
local DType = require("gen.ir.dtype")
local Expr = require("gen.ir.expr")
local Gradients = require("gen.autodiff.gradients")
local Graph = require("gen.ir.graph")
local List = require("gen.support.list")
local Samples = require("gen.library.rules.samples")
local Value = require("gen.frontend.elaborate.value")

---The result of one evaluation of an expression.
---@class TypeObservation
---@field tree Syntax
---@field leaf Leaf? Nil if the value cannot be a kernel operand.
---@field parts TypeObservation[]? The operands, if the expression is elementwise arithmetic.

---@class Observations
---@field by_tree table<Syntax, TypeObservation[]> The arithmetic observations whose type is not weak.
---@field has_gradient table<string, boolean> By the name of a public op.

local TypeObservation = {}

---@param value any
---@return Leaf?
function TypeObservation.create_leaf(value)
  if Graph.is_tensor(value) or Expr.is_expr(value) and not value.weak then
    return { type = value.type }
  elseif type(value) == "number" then
    return { type = math.type(value) == "float" and "f64" or "i64", is_number = true }
  end
  return (type(value) ~= "table" or value == Value.NONE) and { fixed = value } or nil
end

---@param op Op
---@return boolean
function TypeObservation.is_elementwise(op)
  return (op.cases and op.cases[1].op or op).elementwise
end

---@param observation TypeObservation
---@return boolean
local function is_tensor_dependent(observation)
  return observation.parts ~= nil
    or observation.leaf ~= nil and observation.leaf.type ~= nil and not observation.leaf.is_number
end

---@param scope Scope
---@param tree Syntax
---@param latest table<Syntax, TypeObservation>
---@return TypeObservation[]?
local function get_arithmetic_operands(scope, tree, latest)
  local callee = tree.kind == "call"
    and type(scope:get(tree.name)) ~= "string"
    and scope.graph.ops:find(tree.name, scope.op)
  local children = callee and TypeObservation.is_elementwise(callee) and tree.items
    or tree.kind ~= "slice" and tree.operands
    or {}
  local operands = List.filter_map(children, function(child)
    local operand = latest[child]
    return operand and not child.spread and (operand.leaf or operand.parts) and operand or nil
  end)
  local may_short_circuit = tree.kind == "conditional" or tree.operator == "and" or tree.operator == "or"
  local is_arithmetic = #operands == #children
    and List.find(operands, is_tensor_dependent)
    and not (may_short_circuit and not is_tensor_dependent(operands[1]))
  return is_arithmetic and operands or nil
end

---@param ops OpTable
---@param op Op
---@param text string
---@param observe function
---@return boolean has_gradient
local function elaborate_sample(ops, op, text, observe)
  local graph = Call.create_graph(ops, "f32")
  local positional, keywords = Samples.parse_arguments(graph, op, text)
  graph.observe = observe
  if op.state then
    local arguments = Arguments.match_parameters(op, positional, keywords)
    for _, name in ipairs(op.state) do
      arguments[name] = positional[1]
    end
    return not Call.run(graph, op, arguments)
  end
  local function is_float(value)
    return Graph.is_tensor(value) and DType.is_float(value.type)
  end
  local results = List.filter(Call.call_op(graph, op, positional, keywords), is_float)
  local inputs = List.filter(List.concat(positional, List.pluck(keywords, "value")), is_float)
  Gradients.compute(graph, results, List.map(results, Graph.create_placeholder), inputs)
  return #results > 0 and #inputs > 0
end

---@param ops OpTable
---@return Observations
function TypeObservation.observe_all(ops)
  local observations, latest = { by_tree = {}, has_gradient = {} }, {}
  local function observe(scope, tree, value)
    local observation =
      { tree = tree, leaf = TypeObservation.create_leaf(value), parts = get_arithmetic_operands(scope, tree, latest) }
    latest[tree] = observation
    if observation.parts and observation.leaf then
      observations.by_tree[tree] = observations.by_tree[tree] or {}
      table.insert(observations.by_tree[tree], observation)
    end
  end
  for _, name in ipairs(ops:list_public_names()) do
    local op = assert(ops:find(name))
    local samples = op.state
        and List.map(List.concat({ { text = "" } }, Samples.list_library_entries(op, "scalar")), function(settings)
          return "T[n], T[n], i64[], " .. settings.text
        end)
      or Samples.list_samples(op)
    for _, text in ipairs(samples) do
      observations.has_gradient[name] = elaborate_sample(ops, op, text, observe) or observations.has_gradient[name]
    end
  end
  return observations
end

return TypeObservation
