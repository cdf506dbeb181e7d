-- Elaborates a kernel of a spec: its sizes, its tensor arguments, and its computation graph.
local Call = require("gen.frontend.elaborate.call")
local DType = require("gen.ir.dtype")
local Diagnostic = require("gen.support.diagnostic")
local Evaluator = require("gen.frontend.elaborate.evaluator")
local Executor = require("gen.frontend.elaborate.executor")
local Expr = require("gen.ir.expr")
local Gradients = require("gen.autodiff.gradients")
local Graph = require("gen.ir.graph")
local List = require("gen.support.list")
local Scope = require("gen.frontend.elaborate.scope")
local Size = require("gen.ir.size")
local Syntax = require("gen.frontend.parse.syntax")
local Value = require("gen.frontend.elaborate.value")
local elaborate_training = require("gen.frontend.elaborate.training")
local tablex = require("pl.tablex")

---A tensor in the caller's memory.
---@class KernelArgument
---@field name string
---@field role "input"|"param"|"const"|"state"|"output"|"seed"|"gradient"|"gradients"|"optimizer"|"rate"|"control"
---@field type TypeName
---@field shape Size[]
---@field tensor Tensor? The tensor that reads the argument; nil if it is write-only.
---@field value Tensor? The value written to the argument.
---@field of KernelArgument? The argument whose gradient or optimizer state this is.
---@field optimizer_state_name string? Its name in the optimizer's `state`.
---@field start {kind: "normal"|"uniform"|"constant"|"weight", value: number?, weight: Weight?}?
---@field weight Weight? Set for a const that is stored in a model instead of passed by the caller.
---@field is_shared boolean? True if an output may alias it.
---@field strides Size[]? Set if it is not contiguous.

---@class Kernel
---@field name string
---@field location SourceLocation?
---@field graph Graph
---@field declared_sizes Polynomial[]
---@field sizes Polynomial[] The declared sizes that are dynamic.
---@field fields KernelArgument[] In the order of the arguments struct.
---@field named table<string, KernelArgument|Polynomial>? Arguments and declared sizes by name, during elaboration.
---@field forward Tensor[] The final writes of the forward pass.
---@field backward Tensor[]?
---@field training Training?
---@field models OnnxModel[]?
---@field sole_op Op? Set if its body is one call of a built-in op.

---@class BindOptions
---@field float TypeName? The type that `f32` resolves to.
---@field dims table<string, integer>? Static values for otherwise dynamic sizes.
---@field given table<string, GivenInput>? Inputs of an ONNX file.
---@field weights ("embed"|"file")? Where model weights are stored.

local function declare_sizes(scope, spec, dims)
  local sizes = {}
  local function declare_size(name)
    if not scope:has(name) then
      scope.values[name] = dims[name] or Size.symbol(name)
      sizes[#sizes + 1] = Size.symbol(name)
    end
  end
  for _, declaration in ipairs(spec.declarations) do
    for _, node in ipairs(List.concat(table.unpack(List.map(declaration.shape, Syntax.list_nodes)))) do
      if node.kind == "name" and node.name ~= "..." then
        declare_size(node.name)
      end
    end
  end
  for _, node in ipairs(spec.sizes) do
    declare_size(node.text)
  end
  return sizes
end

local function parse_initializer(scope, tree, type_name)
  local is_random = tree.kind == "call" and (tree.name == "normal" or tree.name == "uniform")
  local value = (not is_random or #tree.items == 1)
    and (is_random or tree.kind ~= "call")
    and Evaluator.evaluate(scope, is_random and tree.items[1] or tree)
  if type(value) ~= "number" or value ~= value or (is_random and not (value >= 0 and value < math.huge)) then
    Diagnostic.raise_at(tree.location, "expected normal(sd), uniform(a) or a number, with sd and a at least 0")
  elseif not DType.is_float(type_name) and (is_random or Expr.const(type_name, value).value ~= value) then
    Diagnostic.raise_at(tree.location, "a tensor of type %s must start from a whole number that it can hold", type_name)
  end
  return { kind = is_random and tree.name or "constant", value = value }
end

local function add_argument(kernel, argument, location)
  local existing = kernel.named[argument.name]
  if existing then
    Diagnostic.raise_at(
      location,
      "the name '%s' is taken by one of the kernel's %ss",
      argument.name,
      existing.role or "size"
    )
  end
  kernel.fields[#kernel.fields + 1], kernel.named[argument.name] = argument, argument
  if argument.value then
    argument.type, argument.shape = argument.value.type, argument.value.shape
  else
    argument.tensor =
      Graph.create_tensor({ name = argument.name, type = argument.type, shape = argument.shape, argument = argument })
  end
  return argument
end

local function declare_tensor(kernel, scope, declaration)
  local graph = kernel.graph
  local shape =
    graph:check_shape(declaration.name, List.map(Evaluator.evaluate_items(scope, declaration.shape), Value.expect_size))
  if declaration.role == "const" and not Size.to_integer(Size.product(shape)) then
    Diagnostic.raise("the shape of the const '%s' must be numbers; fix its sizes with --dim", declaration.name)
  end
  local argument =
    { name = declaration.name, role = declaration.role, type = graph:resolve(declaration.type), shape = shape }
  argument.start = declaration.start and parse_initializer(scope, declaration.start, argument.type)
  return add_argument(kernel, argument, declaration.location)
end

local function find_float_argument(kernel, node, roles, role_description)
  local function is_candidate(argument)
    return argument and List.index_of(roles, argument.role)
  end
  local argument = kernel.named[node.text]
  if not is_candidate(argument) then
    local candidates = List.filter(kernel.fields, is_candidate)
    Diagnostic.raise_at(
      node.location,
      "'%s' is not %s%s",
      node.text,
      role_description,
      Diagnostic.format_suggestion(node.text, List.pluck(candidates, "name"))
    )
  elseif not DType.is_float(argument.type) then
    Diagnostic.raise_at(
      node.location,
      "'%s' is %s, and only floats have gradients",
      node.text,
      Graph.describe(argument)
    )
  end
  return argument
end

local function define_argument_write(graph, argument, value)
  value = value or argument.value
  graph.origin = value.origin
  return graph:copy(value, { argument = argument, name = argument.name, is_materialized = true })
end

local function elaborate_outputs(kernel, scope, spec)
  for _, node in ipairs(spec.outputs) do
    if not scope:has(node.text) then
      Diagnostic.raise_at(
        node.location,
        "the body never assigns the output '%s'%s",
        node.text,
        Diagnostic.format_suggestion(node.text, scope:names())
      )
    end
    local value = Diagnostic.call_with_location(node.location, Executor.to_tensor, kernel.graph, scope:get(node.text))
    table.insert(
      kernel.forward,
      define_argument_write(
        kernel.graph,
        add_argument(kernel, { name = node.text, role = "output", value = value }, node.location)
      )
    )
  end
end

local function elaborate_backward(kernel, grad)
  local outputs = grad.of
      and List.map(grad.of, function(node)
        return find_float_argument(kernel, node, { "output" }, "an output")
      end)
    or List.filter(kernel.fields, function(argument)
      return argument.role == "output" and DType.is_float(argument.type)
    end)
  if #outputs == 0 then
    Diagnostic.raise_at(grad.location, "the kernel has no float output to take the gradient of")
  end
  local wrt = List.map(grad.wrt, function(node)
    return find_float_argument(kernel, node, { "input", "param", "const" }, "an input, a param or a const")
  end)
  local seeds = List.map(outputs, function(output)
    local argument =
      { name = "grad_" .. output.name, role = "seed", type = output.type, shape = output.shape, of = output }
    return add_argument(kernel, argument, grad.location).tensor
  end)
  local gradients = Diagnostic.call_with_location(
    grad.location,
    Gradients.compute,
    kernel.graph,
    List.pluck(outputs, "value"),
    seeds,
    List.pluck(wrt, "tensor")
  )
  kernel.backward = List.map(wrt, function(argument, index)
    local gradient = { name = "grad_" .. argument.name, role = "gradient", value = gradients[index], of = argument }
    return define_argument_write(kernel.graph, add_argument(kernel, gradient, grad.location))
  end)
end

-- Returns a deferred write for each state that the body assigned, since the writes must be defined after all reads.
local function stage_state_updates(kernel, scope, initial_values)
  return List.filter_map(kernel.fields, function(argument)
    local value = scope:get(argument.name)
    if argument.role == "state" and value ~= initial_values[argument] then
      value = Executor.to_tensor(kernel.graph, value)
      if Graph.describe(value) ~= Graph.describe(argument) then
        Diagnostic.raise(
          "the state '%s' is %s, but is assigned %s",
          argument.name,
          Graph.describe(argument),
          Graph.describe(value)
        )
      end
      return kernel.graph:define_update(argument.tensor, value)
    end
  end)
end

-- Dropout and batch norm behave differently in training, so the body is elaborated a second time.
local function elaborate_in_training_mode(kernel, scope, spec)
  local graph = kernel.graph
  graph.training, graph.draws = true, 0
  Executor.execute_block(scope, spec.body)
  return scope,
    List.filter_map(kernel.fields, function(argument)
      if argument.role == "output" then
        local value = Executor.to_tensor(graph, scope:get(argument.name))
        if Graph.describe(value) ~= Graph.describe(argument) then
          Diagnostic.raise_at(
            spec.location,
            "the output '%s' is %s, but %s in training",
            argument.name,
            Graph.describe(argument),
            Graph.describe(value)
          )
        end
        return define_argument_write(graph, argument, value)
      end
    end)
end

---@param ops OpTable
---@param spec KernelSpec
---@param options BindOptions
---@return Kernel
local function elaborate_spec_kernel(ops, spec, options)
  Evaluator.check_calls(ops)
  local graph, dims = Call.create_graph(ops, options.float or "f32"), options.dims or {}
  local scope, initial_values = Scope.new(graph), {}
  local kernel = { name = spec.name, location = spec.location, graph = graph, fields = {}, forward = {}, models = {} }
  kernel.declared_sizes, kernel.named = declare_sizes(scope, spec, dims), {}
  for _, size in ipairs(kernel.declared_sizes) do
    kernel.named[size.name] = size
  end
  kernel.sizes = List.filter(kernel.declared_sizes, function(size)
    return not dims[size.name]
  end)
  local declared = List.map(spec.declarations, function(declaration)
    return Diagnostic.call_with_location(declaration.location, declare_tensor, kernel, scope, declaration)
  end)
  for _, use in ipairs(spec.uses) do
    List.extend(
      declared,
      require("gen.frontend.onnx.model_calls")(kernel, use, function(argument)
        return add_argument(kernel, argument, spec.location)
      end)
    )
  end
  for _, argument in ipairs(declared) do
    -- Gradients need the state as it was before the body overwrote it.
    initial_values[argument] = argument.role == "state"
        and (spec.grad or spec.train)
        and graph:copy(argument.tensor, { is_materialized = true })
      or argument.tensor
    scope.values[argument.name] = initial_values[argument]
  end
  local initial_scope = Scope.new(graph)
  initial_scope.values = tablex.copy(scope.values)
  Executor.execute_block(scope, spec.body)
  kernel.sole_op = #graph.calls == 1 and graph.calls[1].builtin and graph.calls[1] or nil
  elaborate_outputs(kernel, scope, spec)
  local state_writes = Diagnostic.call_with_location(spec.location, stage_state_updates, kernel, scope, initial_values)
  if spec.grad then
    elaborate_backward(kernel, spec.grad)
  end
  local training_scope, outputs, training_state_writes = scope, List.slice(kernel.forward, 1), state_writes
  if spec.train and graph.depends_on_training_mode then
    training_scope, outputs = elaborate_in_training_mode(kernel, initial_scope, spec)
    training_state_writes =
      Diagnostic.call_with_location(spec.location, stage_state_updates, kernel, training_scope, initial_values)
  end
  local function define_writes(writes)
    return List.map(writes, function(write)
      return write()
    end)
  end
  if spec.train then
    kernel.training =
      Diagnostic.call_with_location(spec.train.location, elaborate_training, kernel, training_scope, spec.train)
    local state = define_writes(training_state_writes)
    kernel.training.results = List.concat(outputs, state)
    kernel.training.writes = List.concat(outputs, kernel.training.writes, state)
  end
  List.extend(kernel.forward, define_writes(state_writes))
  return kernel
end

return elaborate_spec_kernel
