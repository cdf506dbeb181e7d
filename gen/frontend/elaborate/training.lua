-- Elaborates `train:`: the gradients of the loss, and the optimizer's in-place update of every param.
local Arguments = require("gen.frontend.elaborate.arguments")
local Call = require("gen.frontend.elaborate.call")
local DType = require("gen.ir.dtype")
local Diagnostic = require("gen.support.diagnostic")
local Evaluator = require("gen.frontend.elaborate.evaluator")
local Expr = require("gen.ir.expr")
local Gradients = require("gen.autodiff.gradients")
local Graph = require("gen.ir.graph")
local List = require("gen.support.list")
local Scope = require("gen.frontend.elaborate.scope")
local Size = require("gen.ir.size")
local Value = require("gen.frontend.elaborate.value")

---@class Training
---@field writes Tensor[] All writes of `train_step`.
---@field results Tensor[] The subset of `writes` shared with `train_gradients`: outputs and state.
---@field gradient_writes Tensor[] The remaining writes of `train_gradients`.
---@field update_writes Tensor[] All writes of `train_update`.
---@field update_origins table<string, boolean> The origins of the optimizer's statements.
---@field gradients KernelArgument[] The contiguous segments of the caller's `gradients`. Padding has no `of`.
---@field slots KernelArgument[] The optimizer state, in memory order.
---@field rate KernelArgument
---@field default_rate number

-- Added to the norm before dividing by it, as in PyTorch's clip_grad_norm_.
local CLIP_EPSILON = 1e-6
-- Bounds the size of the sum of squares, since later passes traverse an expression once for each of its loads.
local MAX_ADDEND_COUNT = 32
local BUFFER_ALIGNMENT_BYTES = 64

local function create_argument(argument)
  argument.tensor =
    Graph.create_tensor({ name = argument.name, type = argument.type, shape = argument.shape, argument = argument })
  return argument
end

local function find_loss(scope, node)
  local loss = scope:get(node.text)
  if loss == nil then
    return Diagnostic.raise_at(
      node.location,
      "the body never assigns the loss '%s'%s",
      node.text,
      Diagnostic.format_suggestion(node.text, scope:names())
    )
  elseif not Graph.is_tensor(loss) or not DType.is_float(loss.type) or Size.product(loss.shape) ~= 1 then
    Diagnostic.raise_at(node.location, "the loss must be one float, but '%s' is %s", node.text, Value.format(loss))
  end
  return loss
end

local function parse_optimizer(scope, tree)
  local ops = scope.graph.ops
  local op = (tree.kind == "call" or tree.kind == "name") and ops:find(tree.name)
  if not op or not op.state then
    local names = List.filter(ops:list_public_names(), function(name)
      return ops:find(name).state
    end)
    return Diagnostic.raise(
      "expected an optimizer, one of %s%s",
      table.concat(names, ", "),
      Diagnostic.format_suggestion(tree.name or "", names)
    )
  end
  local positional, keywords = Evaluator.evaluate_arguments(scope, tree.items or {})
  local placeholders = List.map(op.inputs, function()
    return 0
  end)
  local op_arguments = Arguments.match_parameters(op, List.concat(placeholders, positional), keywords)
  local defaults = Scope.new(scope.graph, op)
  Arguments.add_to_scope(defaults, op_arguments)
  local rate = defaults:get("lr")
  if #op.inputs ~= 3 or type(rate) ~= "number" or not (rate >= 0 and rate < math.huge) then
    Diagnostic.raise("an optimizer has the inputs [param, grad, step] and an 'lr' that is a number of at least 0")
  end
  return op, op_arguments, rate
end

local function clip_gradients(graph, gradients, max_norm)
  if type(max_norm) ~= "number" or max_norm <= 0 or max_norm ~= max_norm then
    Diagnostic.raise("clip_norm should be a number above 0, but is %s", Value.format(max_norm))
  end
  local total = Expr.const("f64", 0)
  for gradient_index, gradient in ipairs(gradients) do
    local index, reduction_axes = Graph.create_indices(gradient.shape)
    local element = Expr.load(gradient, index)
    local statement =
      { parallel_axes = {}, reduction_axes = reduction_axes, index = {}, reducer = "sum", body = element * element }
    total = total + Expr.load(graph:define("squares", {}, statement), {})
    if gradient_index % MAX_ADDEND_COUNT == 0 then
      total = Expr.load(
        graph:define("squares", {}, { parallel_axes = {}, reduction_axes = {}, index = {}, body = total }),
        {}
      )
    end
  end
  local scale = graph:map("clip_scale", {}, function()
    return Expr.apply_min_max("smaller", max_norm / (Expr.apply("sqrt", total) + CLIP_EPSILON), 1)
  end)
  return List.map(gradients, function(gradient)
    return graph:map(gradient.name, gradient.shape, function(index)
      return Expr.load(gradient, index) * Expr.cast(Expr.load(scale, {}), gradient.type)
    end)
  end)
end

-- `state_slots` caches the optimizer state of `param` by name, since the update is elaborated twice.
local function build_param_update(graph, training, op, op_arguments, param, state_slots)
  local slots = List.map(op.state, function(name)
    local slot = state_slots[name]
      or create_argument({
        name = param.name .. "_" .. name,
        role = "optimizer",
        type = param.type,
        shape = param.shape,
        of = param,
        optimizer_state_name = name,
      })
    op_arguments[name] = slot.tensor
    return slot
  end)
  local scope, results = Call.run(graph, op, op_arguments)
  local function stage_update(argument, value)
    if Value.format(value) ~= Graph.describe(argument) then
      Diagnostic.raise(
        "%s turns '%s' from %s into %s",
        op.name,
        argument.name,
        Graph.describe(argument),
        Value.format(value)
      )
    end
    return graph:define_update(argument.tensor, value)
  end
  local writes = List.filter_map(slots, function(slot, slot_index)
    local value = scope:get(op.state[slot_index])
    if value ~= slot.tensor then
      training.slots[#training.slots + 1] = not state_slots[slot.optimizer_state_name] and slot or nil
      state_slots[slot.optimizer_state_name] = slot
      return stage_update(slot, value)
    end
  end)
  return List.concat(writes, { stage_update(param, results[1]) })
end

---@return KernelArgument[] segments, table<KernelArgument, KernelArgument> by_param
local function build_gradient_layout(params)
  local segments, by_param, byte_count = {}, {}, 0
  local function add_segment(argument)
    argument.role, segments[#segments + 1] = "gradients", create_argument(argument)
    byte_count = byte_count + assert(Size.to_integer(Size.product(argument.shape))) * DType.info[argument.type].bytes
    return argument
  end
  local function add_padding(padding_bytes)
    local type_name = (segments[#segments] or params[1]).type
    return padding_bytes > 0
      and add_segment({ name = "padding", type = type_name, shape = { padding_bytes // DType.info[type_name].bytes } })
  end
  for _, param in ipairs(params) do
    add_padding(-byte_count % DType.info[param.type].bytes)
    by_param[param] =
      add_segment({ name = param.name .. "_gradient", type = param.type, shape = param.shape, of = param })
  end
  add_padding(byte_count == 0 and BUFFER_ALIGNMENT_BYTES or -byte_count % BUFFER_ALIGNMENT_BYTES)
  return segments, by_param
end

local function define_gradient_write(graph, segment, gradient, accumulates)
  graph.origin = gradient.origin
  local write = graph:map(segment.name, segment.shape, function(index)
    local element = Expr.load(gradient, index)
    return Expr.select(Expr.load(accumulates, {}), Expr.load(segment.tensor, index) + element, element)
  end)
  write.update_target, write.is_materialized = segment.tensor, true
  return write
end

local function list_trainable_params(kernel, spec)
  local params = List.filter(kernel.fields, function(argument)
    return argument.role == "param" and DType.is_float(argument.type)
  end)
  local names = List.pluck(params, "name")
  local is_param = List.to_set(names)
  for _, node in ipairs(spec.no_decay) do
    if not is_param[node.text] then
      Diagnostic.raise_at(
        node.location,
        "'%s' is not a float param%s",
        node.text,
        Diagnostic.format_suggestion(node.text, names)
      )
    end
  end
  for _, param in ipairs(params) do
    if not Size.to_integer(Size.product(param.shape)) then
      Diagnostic.raise("the shape of the trained param '%s' must be numbers; fix its sizes with --dim", param.name)
    end
  end
  return #params > 0 and params or Diagnostic.raise("the kernel has no float params to train")
end

---@param kernel Kernel
---@param scope Scope
---@param spec TrainSpec
---@return Training training Its `results` are unset, and are not yet included in `writes`.
local function elaborate_training(kernel, scope, spec)
  local graph, loss, params = kernel.graph, find_loss(scope, spec.loss), list_trainable_params(kernel, spec)
  local op, op_arguments, default_rate =
    Diagnostic.call_with_location(spec.optimizer.location, parse_optimizer, scope, spec.optimizer)
  local update_counter = create_argument({ name = "updates", role = "optimizer", type = "i64", shape = {} })
  local segments, segment_by_param = build_gradient_layout(params)
  local training =
    { slots = { update_counter }, default_rate = default_rate, gradients = segments, update_origins = {} }
  training.rate = create_argument({ name = "lr", role = "rate", type = "f64", shape = {} })
  local is_decay_exempt, weight_decay = List.to_set(List.pluck(spec.no_decay, "text")), op_arguments.weight_decay
  local is_loss_ancestor, state_slots = List.to_set(Graph.collect_ancestors({ loss }, Graph.list_operands)), {}

  local function update_params(gradients, before_each)
    graph.origin, training.update_origins[op.name] = op.name, true
    if spec.clip_norm then
      gradients = Diagnostic.call_with_location(
        spec.clip_norm.location,
        clip_gradients,
        graph,
        gradients,
        Evaluator.evaluate(scope, spec.clip_norm)
      )
    end
    local step = graph:map("step", {}, function()
      return Expr.load(update_counter.tensor, {}) + 1
    end)
    local writes = {}
    for param_index, param in ipairs(params) do
      before_each(param, param_index)
      -- As in PyTorch, a param that the loss does not depend on is not updated.
      if is_loss_ancestor[param.tensor] then
        graph.origin = ("%s update of %s"):format(op.name, param.name)
        training.update_origins[graph.origin] = true
        op_arguments[op.inputs[1].name], op_arguments[op.inputs[2].name], op_arguments[op.inputs[3].name] =
          param.tensor, gradients[param_index], step
        op_arguments.lr, op_arguments.weight_decay =
          training.rate.tensor, is_decay_exempt[param.name] and 0 or weight_decay
        state_slots[param] = state_slots[param] or {}
        List.extend(
          writes,
          Diagnostic.call_with_location(
            spec.optimizer.location,
            build_param_update,
            graph,
            training,
            op,
            op_arguments,
            param,
            state_slots[param]
          )
        )
      end
    end
    return List.map(List.concat(writes, { graph:define_update(update_counter.tensor, step) }), function(write)
      return write()
    end)
  end

  local gradients = Gradients.compute(
    graph,
    { loss },
    { graph:define_filled("one", loss, 1) },
    List.pluck(params, "tensor")
  )
  graph.origin = "accumulate"
  local accumulates = graph:map("accumulates", {}, function()
    local control = create_argument({ name = "accumulate", role = "control", type = "i64", shape = {} })
    return Expr.cast(Expr.load(control.tensor, {}), "bool")
  end)
  accumulates.is_materialized = true
  training.gradient_writes = List.filter_map(segments, function(segment)
    return not segment.of
        and define_gradient_write(graph, segment, graph:define_filled("padding", segment, 0), accumulates)
      or nil
  end)
  -- Each gradient write is defined next to the param's update, so that fusion forms the same loops for both.
  training.writes = update_params(gradients, function(param, param_index)
    table.insert(
      training.gradient_writes,
      define_gradient_write(graph, segment_by_param[param], gradients[param_index], accumulates)
    )
  end)
  training.update_writes = update_params(
    List.map(params, function(param)
      return segment_by_param[param].tensor
    end),
    function() end
  )
  return training
end

return elaborate_training
