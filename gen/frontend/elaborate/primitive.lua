-- Applies primitives. Inside the formula of a built-in op, the op's own name refers to the underlying primitive.
local Expr = require("gen.ir.expr")
local Graph = require("gen.ir.graph")
local List = require("gen.support.list")
local Primitives = require("gen.ir.primitives")
local Size = require("gen.ir.size")
local Value = require("gen.frontend.elaborate.value")
local Walk = require("gen.ir.walk")
local define_einsum = require("gen.frontend.elaborate.einsum")

---Each handler takes the graph, then the arguments of the call.
---@type table<string, function>
local handlers = { einsum = define_einsum }

function handlers.cast(graph, value, type_name)
  return Expr.cast(Value.to_scalar(value), graph:resolve(type_name))
end

-- Unlike a cast to "f32", it rounds in the float64 reference too.
function handlers.round_to_f32(_, value)
  return Expr.cast(Expr.cast(Value.to_scalar(value), "f32"), "f64")
end

function handlers.maximum(_, a, b)
  return Expr.apply_min_max("larger", Value.to_scalar(a), Value.to_scalar(b))
end

function handlers.minimum(_, a, b)
  return Expr.apply_min_max("smaller", Value.to_scalar(a), Value.to_scalar(b))
end

function handlers.stop_gradient(graph, value)
  List.extend(graph.stop_gradient_operands, List.pluck(Walk.list_loads({ Value.to_scalar(value) }), "tensor"))
  return Expr.stop_gradient(Value.to_scalar(value))
end

local function create_axis_indices(tensor, axis)
  local index, axis_index = Graph.create_indices(tensor.shape), axis % #tensor.shape + 1
  index[axis_index] = Size.counter("along", tensor.shape[axis_index])
  return index, index[axis_index], axis_index
end

-- With `reverse` the sum starts at the last element. With `exclusive` each prefix sum omits the current element.
function handlers.cumsum(graph, tensor, axis, reverse, exclusive)
  local index, counter, axis_index = create_axis_indices(tensor, axis)
  local statement = {
    parallel_axes = {},
    reduction_axes = List.filter(index, Size.is_variable),
    reducer = "sum",
    sequential_kind = "running",
  }
  local function get_index_at(step)
    local step_index = List.slice(index, 1)
    step_index[axis_index] = reverse and counter.extent - 1 - step or step
    return step_index
  end
  local step = exclusive and counter - 1 or counter
  statement.along, statement.index, statement.body =
    counter, get_index_at(counter), Expr.guard({ step }, Expr.load(tensor, get_index_at(step)), 0)
  return graph:define("running", tensor.shape, statement)
end

function handlers.ranking(graph, tensor, axis, count, largest)
  local index, counter, axis_index = create_axis_indices(tensor, axis)
  local row_indices, shape = List.without(index, counter), List.slice(tensor.shape, 1)
  table.remove(shape, axis_index)
  return graph:define("ranking", List.concat(shape, { count }), {
    parallel_axes = {},
    reduction_axes = List.concat(List.filter(row_indices, Size.is_variable), { counter }),
    index = List.concat(row_indices, { 0 }),
    reducer = largest and "max" or "min",
    sequential_kind = "ranking",
    along = counter,
    body = Expr.load(tensor, index),
  })
end

-- Returns the values that determine one call of a random op: the caller's seed and step, `op_seed` or else the call's
-- sequence number among the random ops, and the iteration index of the enclosing scan.
function handlers.random_sources(graph, op_seed)
  graph.draws = graph.draws + 1
  local stream = op_seed == Value.NONE and graph.draws
    or type(op_seed) == "number" and -1 - string.unpack("<i8", string.pack("<d", op_seed))
    or Value.expect_size(op_seed)
  return Value.create_list({
    graph.controls.seed,
    graph.controls.step,
    stream,
    graph.scan_step_index or 0,
  })
end

---@param graph Graph
---@param name string A leading `_`, which marks a helper op, is ignored.
---@param args any[]
---@return any
local function apply_primitive(graph, name, args)
  name = name:gsub("^_", "")
  if handlers[name] then
    return handlers[name](graph, table.unpack(args))
  end
  assert(Primitives.by_name[name], "no primitive is named " .. name)
  return Expr.apply(name, table.unpack(List.map(args, Value.to_scalar)))
end

return apply_primitive
