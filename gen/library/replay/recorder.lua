-- Records, during the elaboration of a kernel, which tensors a single call of libopforge can compute. These tensors
-- also keep their statements, for computations that have no library call, such as second-order gradients.
local Arguments = require("gen.frontend.elaborate.arguments")
local DType = require("gen.ir.dtype")
local Executor = require("gen.frontend.elaborate.executor")
local Expr = require("gen.ir.expr")
local Gradients = require("gen.autodiff.gradients")
local Graph = require("gen.ir.graph")
local List = require("gen.support.list")
local OpTable = require("gen.frontend.parse.op_table")
local Scope = require("gen.frontend.elaborate.scope")
local Value = require("gen.frontend.elaborate.value")

---A tensor without values that represents a call: it depends on `sources`, and `targets` depend on it.
---@class LibraryCall: Tensor
---@field op Op
---@field attributes table<string, any>
---@field sources (Tensor|false)[]
---@field targets (Tensor|false)[]
---@field draws integer? For a random op: the number of random streams in use before the call.
---@field forward LibraryCall? Set on a backward pass.
---@field needs_type_check boolean? The source expression differs slightly from the call, so the result types may differ.

---@class Recorder
local Recorder = {}

-- Indexed by operand count.
-- stylua: ignore
local OPERATOR_OPS = {
  { ["-"] = "neg", ["not"] = "logical_not" },
  {
    ["+"] = "add", ["-"] = "sub", ["*"] = "mul", ["/"] = "div", ["=="] = "equal", ["and"] = "logical_and",
    ["or"] = "logical_or", ["<"] = "less", ["<="] = "less_or_equal", [">"] = "greater", [">="] = "greater_or_equal",
  },
  { ["if"] = "where" },
}

---Only the outermost call of a built-in op is recorded, not counting the helper ops that adapt ONNX nodes.
---@param caller Op?
---@return boolean
function Recorder.records_calls_in(caller)
  return not (caller and caller.builtin) or (caller.name:find("^_") and caller.source.onnx) ~= nil
end

local function create_call(graph, fields, results)
  fields.name, fields.type, fields.shape, fields.origin = fields.op.name, graph.float, {}, graph.origin
  local call = Graph.create_tensor(fields) --[[@as LibraryCall]]
  call.targets = List.map(results, function(result)
    return result and graph:copy(result, { library_call = call })
  end)
  return call
end

-- Passes explicitly the defaults that the library would resolve differently: those that depend on the mode, or on how a
-- number was written.
local function resolve_attributes(graph, op, arguments)
  local scope, attributes = Scope.new(graph, op), {}
  Arguments.add_to_scope(scope, arguments)
  for _, attribute in ipairs(op.attributes) do
    local value = arguments[attribute.name]
    if value == nil and (attribute.type == "bool" or attribute.default.kind == "conditional") then
      local ok, default = pcall(scope.get, scope, attribute.name)
      if ok and type(default) ~= "table" then
        value = default
      end
    end
    attributes[attribute.name] = value
  end
  return attributes
end

local function is_float(tensor)
  return tensor and DType.is_float(tensor.type)
end

local function record_backward_call(graph, call, seeds, needs_gradient)
  local seeded_targets = List.filter(call.targets, function(target)
    return seeds[target]
  end)
  local inputs = List.filter(call.sources, is_float)
  local requested_inputs, gradient_of = List.filter(inputs, needs_gradient), {}
  local output_gradients = List.map(seeded_targets, function(target)
    return seeds[target]
  end)
  local results = List.map(seeded_targets, function(target)
    return target.statement.body.tensor
  end)
  for index, gradient in ipairs(Gradients.compute(graph, results, output_gradients, requested_inputs, inputs)) do
    -- Propagating zeros past a stop_gradient could multiply them by an infinity.
    local is_stopped = call.stops and gradient.statement and gradient.statement.body.op == "const"
    gradient_of[requested_inputs[index]] = not is_stopped and gradient
  end
  local sources = List.concat(
    call.sources,
    -- Random results cannot be recomputed, so they are always passed.
    List.map(call.targets, function(target)
      return (seeds[target] or call.draws) and target or false
    end),
    List.map(call.targets, function(target)
      return seeds[target] or false
    end)
  )
  local backward = create_call(
    graph,
    { op = call.op, forward = call, sources = sources },
    List.map(call.sources, function(source)
      return gradient_of[source] or false
    end)
  )
  return List.filter_map(backward.targets, function(gradient, index)
    return gradient and { source = call.sources[index], gradient = gradient } or nil
  end)
end

-- Each result stores its gradient in `seeds`, so that a single backward call receives all of them.
local function attach_gradient(call)
  local seeds = {}
  local function store_seed(graph, target, gradient)
    seeds[target] = gradient
    return { { source = call, gradient = graph:define_filled("ready", call, 0) } }
  end
  for _, target in ipairs(call.targets) do
    target.custom = { inputs = { call }, rule = store_seed }
  end
  call.custom = {
    inputs = List.filter(call.sources, is_float),
    rule = function(graph, _, _, needs_gradient)
      local contributions = record_backward_call(graph, call, seeds, needs_gradient)
      seeds = {}
      return contributions
    end,
  }
end

local function is_number(value)
  return not (Graph.is_tensor(value) or value == Value.NONE)
end

-- The library accepts only tensors, so each number is converted to a tensor of its promoted type.
local function convert_to_sources(graph, op, inputs)
  local common_type, is_weak = nil, true
  if List.find(inputs, Value.is_list) then
    return nil
  elseif List.find(inputs, is_number) and (op.cases and op.cases[1].op or op).broadcasts then
    local scalars = List.map(List.without(inputs, Value.NONE), function(input)
      return Graph.is_tensor(input) and Expr.const(input.type, 0) or Value.to_scalar(input)
    end)
    common_type, is_weak = Expr.get_common_type(scalars)
    local integer = List.find(scalars, function(scalar)
      return not scalar.weak and DType.is_integer(scalar.type)
    end)
    if common_type == "f16" or (is_weak and integer) then
      return nil
    end
  end
  return List.map(inputs, function(input)
    local value = is_number(input) and not is_weak and Expr.cast(Value.to_scalar(input), assert(common_type)) or input
    return input ~= Value.NONE and Executor.to_tensor(graph, value)
  end)
end

local function sort_arguments(op, positional, keywords)
  local is_variadic = #positional > 0 and (op.variadic or op.inputs[1] and op.inputs[1].rest)
  local arguments = Arguments.match_parameters(op, is_variadic and List.build(#op.inputs, function()
    return positional[1]
  end) or positional, keywords)
  return is_variadic and positional or List.map(op.inputs, function(declaration)
    return arguments[declaration.name]
  end),
    arguments
end

---@param graph Graph
---@param op Op
---@param positional any[]
---@param keywords Keyword[]
---@param elaborate fun(positional: any[], keywords: Keyword[]): any[] Returns the results, defined by statements.
---@param is_operator boolean? `op` is only the library's equivalent of the operator that `elaborate` applies.
---@return any[] results
function Recorder.call(graph, op, positional, keywords, elaborate, is_operator)
  local has_tensors = List.find(List.concat(positional, List.pluck(keywords, "value")), Graph.is_tensor)
  if not op.builtin or op.name:find("^_") or (op.broadcasts and not has_tensors) then
    return elaborate(positional, keywords)
  end
  -- Copying makes each input a distinct tensor, even in f(x, x).
  local function copy_if_tensor(value)
    return Graph.is_tensor(value) and graph:copy(value) or value
  end
  positional, keywords =
    List.map(positional, copy_if_tensor), List.map(keywords, function(keyword)
      return { name = keyword.name, value = copy_if_tensor(keyword.value), location = keyword.location }
    end)
  local stream_count, stopped_count = graph.draws, #graph.stop_gradient_operands
  local results = elaborate(positional, keywords)
  local is_random = graph.draws > stream_count
  if not List.all(results, Graph.is_tensor) or (is_random and graph.scan_step_index) then
    return results
  end
  local inputs, arguments = sort_arguments(op, positional, keywords)
  local sources = convert_to_sources(graph, op, inputs)
  if not sources then
    return results
  end
  local call = create_call(graph, {
    op = op,
    attributes = resolve_attributes(graph, op, arguments),
    sources = sources,
    draws = is_random and stream_count or nil,
    stops = #graph.stop_gradient_operands > stopped_count,
    needs_type_check = is_operator or List.find(inputs, is_number) ~= nil,
  }, results)
  attach_gradient(call)
  return List.slice(call.targets, 1)
end

---@param graph Graph
---@param operator string
---@param operands any[]
---@param elaborate fun(operands: any[]): any
---@return any
function Recorder.operator(graph, operator, operands, elaborate)
  local name = OPERATOR_OPS[#operands][operator]
  if not name then
    return elaborate(operands)
  end
  return Recorder.call(graph, assert(OpTable.get_builtin():find(name)), operands, {}, function(copied_operands)
    return { (elaborate(copied_operands)) }
  end, true)[1]
end

---Records an optimizer update after its elaboration, and sets the state in `scope` to the call's results.
---@param scope Scope
---@param arguments table<string, any>
---@param results Tensor[]
---@return Tensor[] results
function Recorder.update(scope, arguments, results)
  local op, state = assert(scope.op), {}
  local sources = List.map(op.inputs, function(declaration)
    return arguments[declaration.name]
  end)
  for index, name in ipairs(op.state) do
    state[index] = scope:get(name) ~= arguments[name] and scope:get(name)
    sources[#sources + 1] = state[index] and arguments[name]
  end
  local fields = { op = op, attributes = resolve_attributes(scope.graph, op, arguments), sources = sources }
  local targets = create_call(scope.graph, fields, List.concat(results, state)).targets
  for index, name in ipairs(op.state) do
    scope.values[name] = targets[#results + index] or arguments[name]
  end
  return List.slice(targets, 1, #results)
end

return Recorder
