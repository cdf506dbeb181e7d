-- Implements the arithmetic, comparison and logical operators for each kind of value.
local Diagnostic = require("gen.support.diagnostic")
local Elementwise = require("gen.frontend.elaborate.elementwise")
local Expr = require("gen.ir.expr")
local List = require("gen.support.list")
local Polynomial = require("gen.ir.polynomial")
local Size = require("gen.ir.size")
local Value = require("gen.frontend.elaborate.value")
local Walk = require("gen.ir.walk")

local Operators = {}

local function build_equality_condition(a, b)
  return Size.min(a - b, b - a)
end

local function check_divisor(b)
  return b ~= 0 and b or Diagnostic.raise("a whole number is divided by zero")
end

-- An integer result that would overflow is promoted to a float, which is invalid in any shape.
local function promote_on_overflow(operation)
  return function(a, b)
    local float_result = operation(a + 0.0, b + 0.0)
    local result = operation(a, b)
    return math.abs(float_result - result) > 2 ^ 62 and float_result or result
  end
end

local function multiply_sizes(a, b)
  if Polynomial.get_largest_coefficient(a) * Polynomial.get_largest_coefficient(b) > 2 ^ 63 then
    Diagnostic.raise("this product has a factor past 2^63, which is too large for a size")
  end
  return a * b
end

local function add(a, b)
  return a + b
end

local function subtract(a, b)
  return a - b
end

-- For each operator: its primitive, its implementation on numbers and, where that differs, on sizes.
-- stylua: ignore
local BINARY = {
  ["+"] = { primitive = "add", numbers = promote_on_overflow(add), sizes = add },
  ["-"] = { primitive = "sub", numbers = promote_on_overflow(subtract), sizes = subtract },
  ["*"] = { primitive = "mul", numbers = promote_on_overflow(function(a, b) return a * b end), sizes = multiply_sizes },
  ["/"] = { primitive = "div", numbers = function(a, b) return a / b end, sizes = Value.divide_sizes },
  ["//"] = { numbers = function(a, b) return a // check_divisor(b) end },
  ["%"] = { numbers = function(a, b) return a % check_divisor(b) end },
  ["<"] = { primitive = "lt", numbers = function(a, b) return a < b end, test = function(a, b) return b - a - 1 end },
  ["<="] = { primitive = "le", numbers = function(a, b) return a <= b end, test = function(a, b) return b - a end },
  ["=="] = { primitive = "eq", numbers = function(a, b) return a == b end, test = build_equality_condition },
  ["!="] = { primitive = "ne", numbers = function(a, b) return a ~= b end, test = function(a, b) return -1 - build_equality_condition(a, b) end },
  ["and"] = { primitive = "both", logic = Size.min },
  ["or"] = { primitive = "either", logic = Size.max },
}
local MIRRORED = { [">"] = "<", [">="] = "<=" }

local function to_number(value)
  return type(value) == "boolean" and (value and 1 or 0) or value
end

local function apply_binary_to_scalars(operator, a, b)
  local rule = BINARY[operator]
  if rule.logic and Value.is_static(a) and Value.is_static(b) then
    return Value.create_condition(rule.logic(Value.to_condition(a), Value.to_condition(b)))
  end
  a, b = to_number(a), to_number(b)
  local has_string_or_none = type(a) == "string" or type(b) == "string" or a == Value.NONE or b == Value.NONE
  if
    (type(a) == "number" and type(b) == "number") or (has_string_or_none and (operator == "==" or operator == "!="))
  then
    return rule.numbers(a, b)
  elseif Size.is_size(a) and Size.is_size(b) then
    if rule.test then
      return Value.create_condition(rule.test(a, b))
    end
    return (rule.sizes or rule.numbers)(a, b)
  elseif not rule.primitive then
    return rule.numbers(Value.expect_size(a), Value.expect_size(b))
  end
  return Expr.apply(rule.primitive, Value.to_scalar(a), Value.to_scalar(b))
end

---@param value any A size, or an integer that is read from a tensor.
---@return Size
function Operators.to_index(value)
  if Value.is_static(value) or Value.to_size(value) then
    return Value.expect_size(value)
  end
  local scalar = Value.to_scalar(value)
  if not scalar.type:match("^[iu]") then
    Diagnostic.raise("expected an integer, but got %s", scalar.type)
  end
  return Walk.to_size(scalar)
end

---Lifts a scalar `operation` to lists and tensors.
---@param graph Graph
---@param label string
---@param operands any[]
---@param operation function
---@return any
local function apply_elementwise(graph, label, operands, operation)
  if not Elementwise.has_tensor_operands(operands) then
    return Value.map_elementwise(operation, table.unpack(operands))
  end
  graph.calls[#graph.calls + 1] = graph.depth == 0 and {} or nil
  return Elementwise.map(graph, label, operands, function(scalars)
    return { operation(table.unpack(scalars)) }
  end)[1]
end

---@param operator string
---@param a any
---@param b any
---@return boolean is_builtin If false, the operator is a call to an op in the op table.
function Operators.is_builtin_binary(operator, a, b)
  local rule = BINARY[MIRRORED[operator] or operator]
  return rule ~= nil and (rule.primitive ~= nil or (Value.is_static(a) and Value.is_static(b)))
end

---@param graph Graph
---@param operator string
---@param a any
---@param b any
---@return any
function Operators.apply_binary(graph, operator, a, b)
  return apply_elementwise(graph, ("'%s'"):format(operator), { a, b }, function(left, right)
    if MIRRORED[operator] then
      return apply_binary_to_scalars(MIRRORED[operator], right, left)
    end
    return apply_binary_to_scalars(operator, left, right)
  end)
end

---@param graph Graph
---@param operator "-"|"not"
---@param operand any
---@return any
function Operators.apply_unary(graph, operator, operand)
  return apply_elementwise(graph, ("'%s'"):format(operator), { operand }, function(value)
    if operator == "-" then
      return (type(value) == "number" or Size.is_size(value)) and -value or -Value.to_scalar(value)
    elseif Value.is_static(value) then
      return Value.create_condition(-1 - Value.to_condition(value))
    end
    return Expr.apply("invert", Value.to_scalar(value))
  end)
end

local function select_value(condition, true_value, false_value)
  if not Value.is_static(condition) then
    return Expr.select(Value.to_scalar(condition), Value.to_scalar(true_value), Value.to_scalar(false_value))
  end
  local static_condition = Value.to_boolean(condition)
  if static_condition == true then
    return true_value
  elseif static_condition == false then
    return false_value
  elseif Size.is_size(true_value) and Size.is_size(false_value) then
    return Size.select(static_condition.size, true_value, false_value)
  end
  local false_expr = Value.to_scalar(false_value)
  if #Walk.list_loads({ false_expr }) > 0 then
    false_expr = Expr.guard({ -1 - static_condition.size }, false_expr, 0)
  end
  return Expr.guard(Value.list_conjuncts(static_condition.size), Value.to_scalar(true_value), false_expr)
end

---Evaluates `a if condition else b`.
---@param graph Graph
---@param operands any[] The condition, the value if true and the value if false.
---@return any
function Operators.apply_conditional(graph, operands)
  return apply_elementwise(graph, "'if'", operands, select_value)
end

---Returns a power of a number, or a small integer power of a size; nil for other operands.
---@param base any
---@param exponent any
---@return any
function Operators.evaluate_static_power(base, exponent)
  if Size.is_size(base) and math.type(exponent) == "integer" and exponent >= 0 and exponent < 64 then
    if type(base) == "table" or math.abs(base ^ exponent) < 2 ^ 53 then
      return Size.product(List.build(exponent, function()
        return base
      end))
    end
  end
  return type(base) == "number" and type(exponent) == "number" and base ^ exponent or nil
end

return Operators
