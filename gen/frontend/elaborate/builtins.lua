-- The built-in functions of the language: operations on shapes, lists and sizes, and differentiation.
local Broadcast = require("gen.frontend.elaborate.broadcast")
local ConstantFolding = require("gen.ir.constant_folding")
local DType = require("gen.ir.dtype")
local Diagnostic = require("gen.support.diagnostic")
local Gradients = require("gen.autodiff.gradients")
local Graph = require("gen.ir.graph")
local Limits = require("gen.support.limits")
local List = require("gen.support.list")
local Operators = require("gen.frontend.elaborate.operators")
local Primitives = require("gen.ir.primitives")
local Size = require("gen.ir.size")
local Value = require("gen.frontend.elaborate.value")
local build_jacobian = require("gen.autodiff.jacobian")
local define_reshape = require("gen.ir.reshape")

local Builtins = {}

local function to_sizes(list)
  return List.map(Value.expect_list(list), Value.expect_size)
end

local function build_list(count, create_item)
  if Value.expect_integer(count) > Limits.LIST_ITEMS then
    Diagnostic.raise(
      "a list of %d items is longer than the limit of %d",
      Value.expect_integer(count),
      Limits.LIST_ITEMS
    )
  end
  return Value.create_list(List.build(Value.expect_integer(count), create_item))
end

local function reduce_list(list, accumulator, combine)
  for _, item in ipairs(list) do
    accumulator = combine(accumulator, item)
  end
  return accumulator
end

local function get_element_type(value)
  return Graph.is_tensor(value) and value.type or Value.to_scalar(value).type
end

-- True for a float32 such as 0.9f, which only approximates a decimal. A value such as 0.75 is exact in any precision.
local function is_rounded_f32(number)
  return math.type(number) == "float" and Primitives.round_to_f32(number) == number and number * 1024 % 1 ~= 0
end

local function scale_size(size, factor)
  local is_f32, denominator = is_rounded_f32(factor), 1
  if type(size) == "number" and not is_f32 then
    return math.floor(size * factor)
  end
  while factor * denominator % 1 ~= 0 and denominator < 1 << (is_f32 and 62 or 20) do
    denominator = denominator * 2
  end
  if factor * denominator % 1 ~= 0 then
    Diagnostic.raise("cannot scale the size %s by %s exactly; give the new size itself", Value.format(size), factor)
  end
  local numerator = Value.expect_size(factor * denominator) --[[@as integer]]
  return is_f32 and Size.scale(size, numerator, denominator) or size * numerator // denominator
end

---Each function takes the graph, then the call's arguments. Its parameter count determines the required arity.
---@type table<string, function>
local general = {}
Builtins.general = general

function general.given(_, value)
  return value ~= Value.NONE
end

function general.rank(_, value)
  return Graph.is_tensor(value) and #value.shape or 0
end

function general.shape_of(_, value)
  return Value.create_list(Graph.is_tensor(value) and value.shape or {})
end

function general.type_of(_, value)
  return get_element_type(value)
end

function general.is_float(_, value)
  return DType.is_float(get_element_type(value))
end

function general.is_known(_, value)
  return List.all(Value.is_list(value) and value or { value }, function(item)
    return type(item) == "number"
  end)
end

function general.training(graph)
  graph.depends_on_training_mode = true
  return graph.training == true
end

-- Builds the condition `index < limit`. Even if `limit` is loaded from a tensor, it bounds the loop over `index`.
function general.below(_, index, limit)
  return Value.create_condition(Operators.to_index(limit) - 1 - Operators.to_index(index))
end

function general.which(_, list)
  return Value.create_list(List.filter_map(Value.expect_list(list), function(item, index)
    return Value.to_boolean(item) == true and index - 1 or nil
  end))
end

function general.tensor_of(graph, value)
  return graph:define_from_list(
    "i64",
    Value.is_list(value) and to_sizes(value) or { Value.expect_size(value) },
    not Value.is_list(value)
  )
end

-- Constant-folds a one-element tensor to its number; returns any other value unchanged.
function general.folded(_, value)
  local elements = Graph.is_tensor(value) and Size.product(value.shape) == 1 and ConstantFolding.evaluate(value)
  return elements and Size.to_integer(elements[1]) or value
end

function general.results_wanted(graph)
  return graph.results_wanted or Diagnostic.raise("only a node of a model says how many results are wanted")
end

function general.len(_, list)
  return #Value.expect_list(list)
end

function general.prod(_, list)
  return Size.product(to_sizes(list))
end

function general.sum(_, list)
  return reduce_list(to_sizes(list), 0, function(total, size)
    return total + size
  end)
end

function general.count(_, list)
  return reduce_list(Value.expect_list(list), 0, function(count, item)
    return count + Size.select(Value.to_condition(item), 1, 0)
  end)
end

function general.all(_, list)
  return Value.create_condition(reduce_list(List.map(Value.expect_list(list), Value.to_condition), 0, Size.min))
end

-- Structural equality, which is always static: a symbolic size never equals a number.
function general.same(_, a, b)
  return Value.map_elementwise(rawequal, a, b)
end

-- A dynamic size is assumed not to be 1; gen/frontend/kernel.lua handles the calls in which it is.
function general.is_one(graph, size)
  return Value.map_elementwise(function(item)
    local may_be_one = not Size.to_integer(Value.expect_size(item)) and not Size.is_provable(Size.max(item - 2, -item))
    graph.assumed_not_one[#graph.assumed_not_one + 1] = may_be_one and item or nil
    return item == 1
  end, size)
end

function general.is_rounded_f32(_, number)
  return is_rounded_f32(number)
end

function general.upto(_, count)
  return build_list(count, function(index)
    return index - 1
  end)
end

general["repeat"] = function(_, value, count)
  return build_list(count, function()
    return value
  end)
end

function general.scaled(_, size, factor)
  return Value.map_elementwise(function(item_size, item_factor)
    return scale_size(
      Value.expect_size(item_size),
      type(item_factor) == "number" and item_factor or Value.expect_integer(item_factor)
    )
  end, size, factor)
end

function general.flat(_, index, shape)
  if #Value.expect_list(index) ~= #Value.expect_list(shape) then
    Diagnostic.raise("flat needs one index for each size, but got %s and %s", Value.format(index), Value.format(shape))
  end
  return Size.flatten_index(to_sizes(index), to_sizes(shape))
end

function general.broadcast(graph, a, b)
  local shape = Broadcast.combine_shapes(graph, { to_sizes(a), to_sizes(b) })
  return Value.create_list(
    shape or Diagnostic.raise("cannot broadcast %s and %s together", Value.format(a), Value.format(b))
  )
end

function general.aligned(_, index, shape)
  if #Value.expect_list(index) < #Value.expect_list(shape) then
    Diagnostic.raise("%s has more axes than there are indices", Value.format(shape))
  end
  return Value.create_list(Broadcast.align_index(to_sizes(index), to_sizes(shape)))
end

function general.reshaped(graph, tensor, shape)
  return define_reshape(graph, Value.expect_tensor(tensor), graph:check_shape("the result", to_sizes(shape)))
end

-- Nested differentiation multiplies the graph size, so each derivative counts one node per tensor that it traverses.
local function differentiate_within_limits(graph, output, wrt, differentiate)
  local ancestors = Graph.collect_ancestors({ output }, function(tensor)
    return List.filter(Gradients.list_parents(tensor), function(parent)
      return parent.id > wrt.id
    end)
  end)
  local order = 1
  for _, tensor in ipairs(ancestors) do
    order = math.max(order, (tensor.derivative_order or 0) + 1)
  end
  if order > Limits.DERIVATIVE_ORDER then
    Diagnostic.raise("this is a derivative of order %d, and the limit is %d", order, Limits.DERIVATIVE_ORDER)
  end
  graph:add_nodes(#ancestors)
  local result = differentiate(graph, output, wrt)
  result.derivative_order = order
  return result
end

local function build_gradient(graph, output, wrt)
  return Gradients.compute(graph, { output }, { graph:define_filled("one", output, 1) }, { wrt })[1]
end

function general.grad(graph, output, wrt)
  if
    Size.product(Value.expect_tensor(output).shape) ~= 1
    or not DType.is_float(output.type)
    or not DType.is_float(Value.expect_tensor(wrt).type)
  then
    Diagnostic.raise(
      "grad needs a float scalar and a float tensor, but got %s and %s",
      Value.format(output),
      Value.format(wrt)
    )
  end
  return differentiate_within_limits(graph, output, wrt, build_gradient)
end

function general.jacobian(graph, output, wrt)
  if not DType.is_float(Value.expect_tensor(output).type) or not DType.is_float(Value.expect_tensor(wrt).type) then
    Diagnostic.raise("jacobian needs two float tensors, but got %s and %s", Value.format(output), Value.format(wrt))
  end
  return differentiate_within_limits(graph, output, wrt, build_jacobian)
end

local function create_static_min_max(name)
  return function(_, a, b)
    return Value.map_elementwise(function(left, right)
      return (type(left) == "number" and type(right) == "number") and math[name](left, right)
        or Size[name](Value.expect_size(left), Value.expect_size(right))
    end, a, b)
  end
end

---These replace the op table's ops of the same name when every argument is static.
---@type table<string, function>
Builtins.static = { max = create_static_min_max("max"), min = create_static_min_max("min") }

return Builtins
