-- The values of the language. Static values are known at generation time: numbers, strings, booleans, none, sizes,
-- conditions on sizes, and lists. Dynamic values are scalar expressions and tensors.
local ConstantFolding = require("gen.ir.constant_folding")
local DType = require("gen.ir.dtype")
local Diagnostic = require("gen.support.diagnostic")
local Expr = require("gen.ir.expr")
local Graph = require("gen.ir.graph")
local Limits = require("gen.support.limits")
local List = require("gen.support.list")
local Polynomial = require("gen.ir.polynomial")
local Size = require("gen.ir.size")
local SizePrinter = require("gen.ir.size_printer")

local Value = {}

Value.NONE = setmetatable({}, { __name = "none" })

local list_meta, condition_meta = {}, {}
local floor_quotients = {}
-- The total item count and the depth of each nested list.
local nesting_by_list = setmetatable({}, { __mode = "k" })

---@param items any[]
---@return any[]
function Value.create_list(items)
  local list, count, depth = setmetatable(List.slice(items, 1), list_meta), #items, 1
  for _, item in ipairs(items) do
    if getmetatable(item) == list_meta then
      local nesting = nesting_by_list[item] or { count = #item, depth = 1 }
      count, depth = count + nesting.count, math.max(depth, nesting.depth + 1)
    end
  end
  if count > Limits.LIST_ITEMS then
    Diagnostic.raise("a list of %d items is longer than the limit of %d", count, Limits.LIST_ITEMS)
  elseif depth > Limits.LIST_DEPTH then
    Diagnostic.raise("lists are nested more than %d deep", Limits.LIST_DEPTH)
  end
  nesting_by_list[list] = depth > 1 and { count = count, depth = depth } or nil
  return list
end

---@param value any
---@return boolean
function Value.is_list(value)
  return getmetatable(value) == list_meta
end

---@param size Size
---@return boolean|{size: Size} condition The condition `size >= 0`.
function Value.create_condition(size)
  return Size.is_provable(size) or (not Size.is_refutable(size) and setmetatable({ size = size }, condition_meta))
end

---@param value any
---@return boolean
function Value.is_condition(value)
  return getmetatable(value) == condition_meta
end

---@param size Size
---@return Size[] conjuncts Conditions whose conjunction is equivalent to `size`.
function Value.list_conjuncts(size)
  if Polynomial.is_polynomial(size) and size.kind == "min" then
    return List.concat(Value.list_conjuncts(size.operands[1]), Value.list_conjuncts(size.operands[2]))
  end
  return { size }
end

---@param value any
---@return boolean
function Value.is_static(value)
  return not Expr.is_expr(value) and not Graph.is_tensor(value)
end

---@param value any
---@return string
function Value.format(value)
  if Value.is_list(value) then
    return "[" .. table.concat(List.map(value, Value.format), ", ") .. "]"
  elseif Graph.is_tensor(value) then
    return Graph.describe(value)
  elseif Size.is_size(value) then
    return SizePrinter.format_for_message(value)
  elseif type(value) == "table" then
    return value == Value.NONE and "none" or "a value that is only known at run time"
  end
  return type(value) == "string" and '"' .. value .. '"' or tostring(value)
end

---True division of sizes. The result is a float, but converts to `a // b` where a size is expected.
---@param a Size
---@param b Size
---@return Size|Expr
function Value.divide_sizes(a, b)
  if a % b == 0 then
    return a // b
  end
  local quotient = Expr.apply("div", a, b)
  floor_quotients[quotient] = a // b
  return quotient
end

---@param value any
---@return Size? size Nil if `value` is not an integer.
function Value.to_size(value)
  if Graph.is_tensor(value) and Size.product(value.shape) == 1 and not DType.is_float(value.type) then
    value = (ConstantFolding.evaluate(value) or {})[1]
  end
  return Size.is_size(value) and value or type(value) == "number" and math.tointeger(value) or floor_quotients[value]
end

---@param value any
---@return Size
function Value.expect_size(value)
  return Value.to_size(value) or Diagnostic.raise("expected a whole number or a size, but got %s", Value.format(value))
end

---@param value any
---@return integer
function Value.expect_integer(value)
  return Size.to_integer(Value.expect_size(value))
    or Diagnostic.raise("expected a number, but %s is only known at run time", Value.format(value))
end

---@param value any
---@return any[]
function Value.expect_list(value)
  return Value.is_list(value) and value or Diagnostic.raise("expected a list, but got %s", Value.format(value))
end

---@param value any
---@return Tensor
function Value.expect_tensor(value)
  return Graph.is_tensor(value) and value or Diagnostic.raise("expected a tensor, but got %s", Value.format(value))
end

---@param value any
---@return boolean|{size: Size}
function Value.to_boolean(value)
  if type(value) == "boolean" or Value.is_condition(value) then
    return value
  elseif Polynomial.is_polynomial(value) then
    return Value.create_condition(Size.max(value - 1, -value - 1))
  elseif type(value) ~= "number" and value ~= Value.NONE then
    Diagnostic.raise("expected true or false, but got %s", Value.format(value))
  end
  return value ~= 0 and value ~= Value.NONE
end

---@param value any
---@return Size condition
function Value.to_condition(value)
  local condition = Value.to_boolean(value)
  return type(condition) == "table" and condition.size or (condition and 0 or -1)
end

---@param value any
---@return Expr
function Value.to_scalar(value)
  if Graph.is_tensor(value) then
    return #value.shape == 0 and Expr.load(value, {})
      or Diagnostic.raise("'%s' is %s, so it needs indices here", value.name, Graph.describe(value))
  elseif Value.is_condition(value) then
    return Expr.guard(Value.list_conjuncts(value.size), true, false)
  elseif type(value) == "string" or value == Value.NONE or Value.is_list(value) then
    Diagnostic.raise("expected a number or a tensor, but got %s", Value.format(value))
  end
  return Expr.from(value)
end

---Applies `operation` elementwise to the list operands, broadcasting the other operands.
---@param operation function
---@return any
function Value.map_elementwise(operation, ...)
  local operands = { ... }
  local first_list = List.find(operands, Value.is_list)
  if not first_list then
    return operation(...)
  end
  local mismatched_list = List.find(operands, function(operand)
    return Value.is_list(operand) and #operand ~= #first_list
  end)
  if mismatched_list then
    Diagnostic.raise("the lists %s and %s differ in length", Value.format(first_list), Value.format(mismatched_list))
  end
  return Value.create_list(List.build(#first_list, function(index)
    return Value.map_elementwise(
      operation,
      table.unpack(List.map(operands, function(operand)
        if Value.is_list(operand) then
          return operand[index]
        end
        return operand
      end))
    )
  end))
end

return Value
