-- Applies an op from the op table to its arguments.
local Arguments = require("gen.frontend.elaborate.arguments")
local DType = require("gen.ir.dtype")
local Derivative = require("gen.frontend.elaborate.derivative")
local Diagnostic = require("gen.support.diagnostic")
local Elementwise = require("gen.frontend.elaborate.elementwise")
local Evaluator = require("gen.frontend.elaborate.evaluator")
local Executor = require("gen.frontend.elaborate.executor")
local Expr = require("gen.ir.expr")
local Graph = require("gen.ir.graph")
local List = require("gen.support.list")
local Scope = require("gen.frontend.elaborate.scope")
local Shapes = require("gen.frontend.elaborate.shapes")
local Value = require("gen.frontend.elaborate.value")
local Walk = require("gen.ir.walk")

local Call = {}

local MAX_CALL_DEPTH = 24

local function replace_inputs(declarations, arguments, inputs)
  local copy = {}
  for name, value in pairs(arguments) do
    copy[name] = value
  end
  for index, declaration in ipairs(declarations) do
    copy[declaration.name] = inputs[index]
  end
  return copy
end

local function list_inputs(declarations, arguments)
  return List.map(declarations, function(declaration)
    return arguments[declaration.name]
  end)
end

local function check_requirements(scope)
  for _, requirement in ipairs(scope.op.requirements) do
    local condition = Value.to_condition(Evaluator.evaluate(scope, requirement.condition))
    if condition ~= 0 then
      scope.graph:require(condition, (requirement.message:gsub("{([%w_]+)}", function(name)
        return Value.format(scope:get(name))
      end)))
    end
  end
end

function Call.declare_results(scope)
  for _, declaration in ipairs(scope.op.outputs) do
    local cached_result
    scope.results[declaration.name] = declaration.shape
      and function()
        cached_result = cached_result or Shapes.build(scope, declaration)
        return cached_result
      end
  end
end

local function collect_results(scope)
  return List.map(scope.op.outputs, function(declaration)
    local value, declared = scope.values[declaration.name], declaration.shape and scope.results[declaration.name]()
    if value == nil then
      Diagnostic.raise_at(
        declaration.location,
        "the op '%s' never assigns its output '%s'",
        scope.op.name,
        declaration.name
      )
    elseif declared then
      value = Executor.to_tensor(scope.graph, value)
      if not scope.graph:unify_shapes(declared.shape, value.shape) then
        Diagnostic.raise(
          "'%s' is declared as %s, but comes out as %s",
          declaration.name,
          Graph.describe(declared),
          Value.format(value)
        )
      end
    end
    return value
  end)
end

---Runs an op's formula or body.
---@param graph Graph
---@param op Op
---@param arguments table<string, any>
---@return Scope scope, any[] results
function Call.run(graph, op, arguments)
  local scope = Scope.new(graph, op)
  Arguments.add_to_scope(scope, arguments)
  if not op.broadcasts then
    Shapes.match(scope, op.inputs)
  end
  check_requirements(scope)
  Call.declare_results(scope)
  Executor.execute_block(scope, op.block)
  local results = collect_results(scope)
  for _, name in ipairs(op.is_recomputed) do
    Value.expect_tensor(scope:get(name)).is_recomputed = true
  end
  -- Derivatives refer to the original inputs, even if the formula reassigned their names.
  for _, declaration in ipairs(op.state and {} or op.inputs) do
    scope.values[declaration.name] = arguments[declaration.name]
  end
  if op.state and op.builtin and graph.ops.recorder then
    results = graph.ops.recorder.update(scope, arguments, results)
  end
  return scope, #results == 1 and Value.is_list(results[1]) and results[1] or results
end

local function check_element_type(op, scalars)
  local type_name, weak = Expr.get_common_type(scalars)
  local allowed = op.types.T
  if allowed and not weak and type_name ~= "bool" and not List.index_of(allowed, type_name) then
    Diagnostic.raise("expected %s, but got %s", table.concat(allowed, " or "), type_name)
  end
end

local function get_rule_key(op, arguments)
  return tostring(op)
    .. table.concat(
      List.map(op.attributes, function(attribute)
        local value = arguments[attribute.name]
        return math.type(value) == "float" and ("%a"):format(value)
          or Expr.is_expr(value) and value.id
          or Value.format(value)
      end),
      ","
    )
end

local function apply_to_scalars(graph, op, arguments)
  local declarations = List.filter(op.inputs, function(declaration)
    return arguments[declaration.name] ~= Value.NONE
  end)
  local function run_formula(values)
    return Call.run(graph, op, replace_inputs(declarations, arguments, values))
  end
  local scalars = List.map(list_inputs(declarations, arguments), Value.to_scalar)
  check_element_type(op, scalars)
  local _, results = run_formula(List.map(scalars, function(scalar, index)
    return op.derivatives[declarations[index].name] and Expr.stop_gradient(scalar) or scalar
  end))
  local common_type = Expr.get_common_type(scalars)
  local key = get_rule_key(op, arguments) .. table.concat(List.pluck(declarations, "name"), ",")
  return List.map(results, function(result, output_index)
    local value = Value.to_scalar(result)
    if value.weak and value.op ~= "const" and DType.is_float(common_type) then
      value = Expr.cast(value, common_type, select(2, Expr.get_common_type(scalars)))
    end
    local function differentiate_call(call, index, gradient)
      local name = declarations[index].name
      if op.derivatives[name] then
        local scope, outputs = run_formula(List.slice(call.args, 2))
        local gradients = List.map(outputs, function(_, other_index)
          return other_index == output_index and gradient or 0
        end)
        outputs[output_index] = call
        return Diagnostic.call_with_location(op.derivatives[name].location, function()
          return Value.to_scalar(Derivative.evaluate(scope, name, outputs, gradients))
        end)
      end
    end
    value = next(op.derivatives) and Expr.call(key .. output_index, differentiate_call, value, scalars) or value
    return value.weak and value.value or value
  end)
end

local function apply_to_tensors(graph, op, arguments)
  local inputs = List.map(list_inputs(op.inputs, arguments), function(value)
    local input = (op.broadcasts or value == Value.NONE) and value or Executor.to_tensor(graph, value)
    -- Copying gives each input a distinct identity, even in f(x, x).
    return next(op.derivatives) and Graph.is_tensor(input) and graph:copy(input) or input
  end)
  local scope, results = Call.run(graph, op, replace_inputs(op.inputs, arguments, inputs))
  return next(op.derivatives) and Derivative.attach(scope, results) or results
end

local function is_condition_true(graph, op, arguments, condition)
  local scope = Scope.new(graph, op)
  Arguments.add_to_scope(scope, arguments)
  return Value.to_boolean(Evaluator.evaluate(scope, condition)) == true
end

local function choose_case(graph, op, arguments)
  local case = List.find(op.cases, function(candidate)
    return not candidate.when or is_condition_true(graph, op, arguments, candidate.when)
  end)
  return case and case.op or Diagnostic.raise("none of its cases fits these arguments")
end

local function takes_input_list(op)
  return #op.inputs == 1 and op.inputs[1].rest
end

-- A strongly typed, non-constant scalar is an element of a tensor.
local function is_tensor_element(value)
  return Expr.is_expr(value)
    and not value.weak
    and List.find(Walk.list_subexprs({ value }), function(subexpr)
        return subexpr.op == "load" or subexpr.op == "name" or next(subexpr.uses) ~= nil
      end)
      ~= nil
end

local function apply_op(graph, op, arguments)
  local inputs = list_inputs(op.inputs, arguments)
  if op.broadcasts and not takes_input_list(op) and not Elementwise.has_tensor_operands(inputs) then
    return apply_to_scalars(graph, op, arguments)
  elseif op.elementwise then
    local results = Elementwise.map(graph, op.name, inputs, function(scalars)
      return apply_to_scalars(graph, op, replace_inputs(op.inputs, arguments, scalars))
    end)
    if op.keeps_order and #inputs == 1 and is_condition_true(graph, op, arguments, op.keeps_order) then
      results[1].monotonic_source = {
        source = inputs[1],
        map = function(source)
          return apply_op(graph, op, replace_inputs(op.inputs, arguments, { source }))[1]
        end,
      }
    end
    return results
  elseif List.find(inputs, is_tensor_element) then
    Diagnostic.raise("it works on whole tensors, so a formula for one element cannot call it; use a 'body'")
  end
  local results = apply_to_tensors(graph, op, arguments)
  local monotonic_source = op.picks_by_order and Graph.is_tensor(inputs[1]) and inputs[1].monotonic_source
  if monotonic_source then
    -- Selecting before the monotonic map leaves fewer elements to map, and fewer to save for the gradient.
    inputs[1] = monotonic_source.source
    results[1] = monotonic_source.map(apply_to_tensors(graph, op, replace_inputs(op.inputs, arguments, inputs))[1])
  end
  return results
end

-- Each op on the call stack overwrites `diagnostic.message`, so it finally names the op that the user called.
local function add_call_context(op, arguments, diagnostic)
  diagnostic.cause = diagnostic.cause or diagnostic.message
  local tensors = List.filter_map(op.inputs, function(declaration)
    return Graph.is_tensor(arguments[declaration.name])
        and declaration.name .. ": " .. Value.format(arguments[declaration.name])
      or nil
  end)
  local has_op_name = diagnostic.cause:sub(1, #op.name + 1) == op.name .. " "
  local shapes = #tensors > 0 and not has_op_name and "(" .. table.concat(tensors, ", ") .. ")" or ""
  diagnostic.message = has_op_name and diagnostic.cause or ("%s%s: %s"):format(op.name, shapes, diagnostic.cause)
end

local function call_op(graph, op, positional, keywords)
  if op.state then
    Diagnostic.raise("%s is an optimizer; it belongs under 'train'", op.name)
  elseif op.variadic and #positional > 0 and #positional ~= #op.inputs then
    local result = positional[1]
    for index = 2, #positional do
      result = call_op(graph, op, { result, positional[index] }, keywords)[1]
    end
    return { result }
  elseif graph.depth >= MAX_CALL_DEPTH then
    Diagnostic.raise("ops call each other more than %d deep; does '%s' end up calling itself?", MAX_CALL_DEPTH, op.name)
  end
  local arguments = Arguments.match_parameters(
    op,
    takes_input_list(op) and #positional > 0 and { Value.create_list(positional) } or positional,
    keywords
  )
  graph.calls[#graph.calls + 1] = graph.depth == 0 and op or nil
  graph.depth = graph.depth + 1
  local results = Diagnostic.call_with_amendment(function(diagnostic)
    add_call_context(op, arguments, diagnostic)
  end, function()
    return apply_op(graph, op.cases and choose_case(graph, op, arguments) or op, arguments)
  end)
  graph.depth = graph.depth - 1
  return results
end

---@param graph Graph
---@param op Op
---@param positional any[]
---@param keywords Keyword[]
---@param caller Op?
---@return any[] results
function Call.call_op(graph, op, positional, keywords, caller)
  local recorder = graph.ops.recorder
  return recorder
      and recorder.records_calls_in(caller)
      and recorder.call(graph, op, positional, keywords, function(...)
        return call_op(graph, op, ...)
      end)
    or call_op(graph, op, positional, keywords)
end

---Creates a graph on which expressions can call ops. Evaluating an expression and calling an op are mutually recursive,
---so the evaluator reaches this module through the graph.
---@param ops OpTable
---@param float_type TypeName
---@return Graph
function Call.create_graph(ops, float_type)
  local graph = Graph.new(ops, float_type)
  graph.call_op = Call.call_op
  return graph
end

return Call
