-- Evaluates small tensors at generation time by interpreting their statements. This constant-folds shape
-- arithmetic, so elements may be dynamic sizes.
local DType = require("gen.ir.dtype")
local Expr = require("gen.ir.expr")
local Graph = require("gen.ir.graph")
local List = require("gen.support.list")
local Primitives = require("gen.ir.primitives")
local Reducers = require("gen.ir.reducers")
local Size = require("gen.ir.size")
local SizePrinter = require("gen.ir.size_printer")

local ConstantFolding = {}

ConstantFolding.MAX_ELEMENTS = 1024
local MAX_ITERATIONS = 1 << 16

---The reason that a tensor cannot be constant-folded.
---@class Unknown
---@field input Tensor? The run-time input whose values it depends on.
---@field size Size? The dynamic size that would have to be static.

local element_cache = setmetatable({}, { __mode = "k" })

local function abort_folding(failure)
  error(failure, 0)
end

local function require_number(value)
  return type(value) == "number" and value or abort_folding({ size = value })
end

local function condition_to_boolean(condition)
  return Size.select(condition, 1, 0)
end

-- stylua: ignore
local SYMBOLIC_OPS = {
  add = function(a, b) return a + b end,
  sub = function(a, b) return a - b end,
  mul = function(a, b) return a * b end,
  neg = function(a) return -a end,
  abs = function(a) return Size.max(a, -a) end,
  div = function(a, b) return Size.select(a * b, a // b, -(-a // b)) end,
  fmod = function(a, b) return Size.select(a * b, a % b, -(-a % b)) end,
  larger = Size.max, smaller = Size.min, both = Size.min, either = Size.max,
  invert = function(a) return 1 - a end,
  lt = function(a, b) return condition_to_boolean(b - a - 1) end,
  le = function(a, b) return condition_to_boolean(b - a) end,
  eq = function(a, b) return condition_to_boolean(Size.min(a - b, b - a)) end,
  ne = function(a, b) return 1 - condition_to_boolean(Size.min(a - b, b - a)) end,
}

local function round_to_type(value, type_name)
  value = Primitives.convert(value, type_name)
  return type_name == "f32" and Primitives.round_to_f32(value) or value
end

local function apply_primitive(expr, operands)
  local type_name, are_numbers = expr.args[#expr.args].type, List.all(operands, Size.to_integer)
  local folded = are_numbers and Primitives.constant_fold(expr.op, operands, type_name)
  if folded then
    return round_to_type(folded, expr.type)
  elseif
    DType.is_float(type_name)
    or not SYMBOLIC_OPS[expr.op]
    or (Primitives.is_division(expr.op) and operands[2] == 0)
  then
    List.map(operands, require_number)
    abort_folding({})
  elseif are_numbers and expr.op == "div" then
    return round_to_type((operands[1] - math.fmod(operands[1], operands[2])) // operands[2], expr.type)
  end
  return SYMBOLIC_OPS[expr.op](table.unpack(operands))
end

local evaluate_tensor

local function create_interpreter(bindings)
  local evaluate_expr
  local function evaluate_size(size)
    return Size.map(size, function(atom)
      return bindings[atom]
        or atom.kind == "data" and evaluate_expr(atom.expr)
        or atom.loop and abort_folding({})
        or nil
    end)
  end
  local function compute_element_index(shape, index)
    local element_index = 0
    for axis, size in ipairs(shape) do
      local axis_index = require_number(evaluate_size(index[axis]))
      element_index = (axis_index < 0 or axis_index >= size) and abort_folding({}) or element_index * size + axis_index
    end
    return element_index + 1
  end
  local function evaluate_branch(predicate, expr)
    local true_branch, false_branch = expr.args[#expr.args - 1], expr.args[#expr.args]
    if Size.to_integer(predicate) then
      return evaluate_expr(predicate ~= 0 and true_branch or false_branch)
    end
    return DType.is_float(expr.type) and require_number(predicate)
      or Size.select(predicate - 1, evaluate_expr(true_branch), evaluate_expr(false_branch))
  end
  function evaluate_expr(expr)
    if expr.op == "const" then
      return round_to_type(expr.value, expr.type)
    elseif expr.op == "index" then
      return evaluate_size(expr.sizes[1])
    elseif expr.op == "load" then
      local elements = evaluate_tensor(expr.tensor)
      return elements[compute_element_index(expr.tensor.shape, expr.sizes)]
    elseif expr.op == "call" or expr.op == "stop_gradient" then
      return evaluate_expr(expr.args[1])
    elseif expr.op == "select" then
      return evaluate_branch(evaluate_expr(expr.args[1]), expr)
    elseif expr.op == "guard" then
      local predicate = 1 ---@type Size
      for _, condition in ipairs(expr.sizes) do
        predicate = predicate ~= 0 and Size.min(predicate, condition_to_boolean(evaluate_size(condition))) or 0
      end
      return evaluate_branch(predicate, expr)
    elseif expr.op == "cast" then
      local value = (expr.type == "f16" or expr.args[1].type == "f16") and abort_folding({})
        or evaluate_expr(expr.args[1])
      return expr.type == "bool" and not Size.to_integer(value) and SYMBOLIC_OPS.ne(value, 0)
        or (expr.type == "i64" or expr.type == "i32") and not Size.to_integer(value) and value
        or round_to_type(require_number(value), expr.type)
    end
    return expr.op == "name" and abort_folding({}) or apply_primitive(expr, List.map(expr.args, evaluate_expr))
  end
  return evaluate_expr, evaluate_size, compute_element_index
end

local function for_each_iteration(variables, bindings, evaluate_size, visit)
  if not variables[1] then
    return visit()
  end
  for value = 0, require_number(evaluate_size(variables[1].extent)) - 1 do
    bindings[variables[1]] = value
    for_each_iteration(List.slice(variables, 2), bindings, evaluate_size, visit)
  end
end

local function evaluate_statement(tensor, element_count)
  local statement, bindings, elements = tensor.statement, {}, {}
  local evaluate_expr, evaluate_size, compute_element_index = create_interpreter(bindings)
  local reducer, variables, initializer =
    statement.reducer, List.concat(statement.parallel_axes, statement.reduction_axes), statement.start
  if
    statement.sequential_kind == "ranking"
    or require_number(Size.product(Size.get_max_extents(variables))) > MAX_ITERATIONS
  then
    abort_folding({})
  elseif initializer then
    for_each_iteration(List.filter(initializer.index, Size.is_variable), bindings, evaluate_size, function()
      elements[compute_element_index(tensor.shape, initializer.index)] = evaluate_expr(initializer.value)
    end)
  end
  local identity = reducer and Reducers.get_identity(reducer, tensor.type)
  local has_guard = statement.sequential_kind == "scatter"
    and statement.body.args[2] == identity
    and statement.body.op == "guard"
  local previous_index
  for_each_iteration(variables, bindings, evaluate_size, function()
    if has_guard and require_number(evaluate_expr(Expr.guard(statement.body.sizes, 1, 0))) == 0 then
      return
    end
    local element_index, value = compute_element_index(tensor.shape, statement.index), evaluate_expr(statement.body)
    local accumulator = elements[statement.along and bindings[statement.along] > 0 and previous_index or element_index]
    if accumulator and reducer ~= "last" then
      local operands = List.map({ accumulator, value }, function(operand)
        return Size.to_integer(operand) and Expr.const(tensor.type, operand) or Expr.from(operand)
      end)
      value = evaluate_expr(Reducers.combine(reducer, operands[1], operands[2]))
    end
    elements[element_index], previous_index = value, element_index
  end)
  for element_index = 1, element_count do
    elements[element_index] = elements[element_index] or identity and identity.value or abort_folding({})
  end
  return elements
end

function evaluate_tensor(tensor)
  if not element_cache[tensor] then
    local element_count = require_number(Size.product(tensor.shape))
    if element_count > 0 and not (tensor.statement or tensor.read) then
      abort_folding({ input = tensor })
    elseif element_count > ConstantFolding.MAX_ELEMENTS or tensor.loop then
      abort_folding({})
    end
    element_cache[tensor] = element_count == 0 and {}
      or tensor.read and tensor.read()
      or evaluate_statement(tensor, element_count)
  end
  return element_cache[tensor]
end

---@param tensor Tensor
---@return (number|Size)[]? elements In row-major order.
---@return Unknown?
function ConstantFolding.evaluate(tensor)
  local ok, result = pcall(evaluate_tensor, tensor)
  if not ok and (type(result) ~= "table" or getmetatable(result)) then
    error(result, 0)
  end
  return ok and result or nil, not ok and result or nil
end

---@param tensor Tensor
---@param failure Unknown
---@return string reason Completes the sentence "it must be known when code is generated, but ...".
function ConstantFolding.describe_dependency(tensor, failure)
  local input = failure.input
    or List.find(Graph.collect_ancestors({ tensor }, Graph.list_operands), function(source)
      return not (source.statement or source.read)
    end)
  return input and ("it depends on the values of '%s'"):format(input.name)
    or failure.size and ("it depends on the run-time size %s"):format(SizePrinter.format_for_message(failure.size))
    or ("it is more than plain arithmetic on up to %d values"):format(ConstantFolding.MAX_ELEMENTS)
end

return ConstantFolding
