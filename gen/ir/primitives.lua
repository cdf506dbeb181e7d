-- The scalar operations that every target provides: their operand types, result types and constant folding.
local DType = require("gen.ir.dtype")
local Diagnostic = require("gen.support.diagnostic")
local List = require("gen.support.list")

local Primitives = {}

---@class Primitive
---@field operand_type "number"|"float"|"any"|TypeName
---@field result_type TypeName? The result type; defaults to the operand type.
---@field fold function?
---@field cost integer? The approximate instruction count; defaults to 1.
---@field libm integer? The arity of a function that both libm and `templates/math/functions.lua` implement.
---@field approximates string? The function that it approximates faster, for the op table's uses of it.

local function wrap_rounding_function(round)
  return function(x)
    return math.abs(x) < 2 ^ 52 and round(x) or x
  end
end

local function round_to_even(x)
  local rounded = math.floor(x + 0.5)
  return rounded - x == 0.5 and rounded - rounded % 2 or math.abs(x) < 0.5 and 0 * x or rounded
end

-- stylua: ignore
---@type table<string, Primitive>
Primitives.by_name = {
  add = { operand_type = "number", fold = function(a, b) return a + b end },
  sub = { operand_type = "number", fold = function(a, b) return a - b end },
  mul = { operand_type = "number", fold = function(a, b) return a * b end },
  div = { operand_type = "number", fold = function(a, b) return a / b end, cost = 6 },
  neg = { operand_type = "number", fold = function(a) return -a end },
  abs = { operand_type = "number", fold = math.abs },
  -- These two return `b` if either operand is NaN, as on x86.
  larger = { operand_type = "number", fold = function(a, b) return a > b and a or b end },
  smaller = { operand_type = "number", fold = function(a, b) return a < b and a or b end },
  lt = { operand_type = "number", result_type = "bool", fold = function(a, b) return a < b end },
  le = { operand_type = "number", result_type = "bool", fold = function(a, b) return a <= b end },
  eq = { operand_type = "number", result_type = "bool", fold = function(a, b) return a == b end },
  ne = { operand_type = "number", result_type = "bool", fold = function(a, b) return a ~= b end },
  both = { operand_type = "bool", fold = function(a, b) return a & b end },
  either = { operand_type = "bool", fold = function(a, b) return a | b end },
  invert = { operand_type = "bool", fold = function(a) return 1 - a end },
  bitwise_and = { operand_type = "number", fold = function(a, b) return a & b end },
  bitwise_or = { operand_type = "number", fold = function(a, b) return a | b end },
  bitwise_xor = { operand_type = "number", fold = function(a, b) return a ~ b end },
  shift_left = { operand_type = "number" },
  shift_right = { operand_type = "number" },
  -- A logical shift, whereas `shift_right` is arithmetic.
  shift_down = { operand_type = "number" },
  -- Each operand packs two int16 values; the result is the sum of the two products.
  dot_pairs = { operand_type = "i32", cost = 2 },
  fma = { operand_type = "float" },
  copysign = { operand_type = "float" },
  floor = { operand_type = "float", fold = wrap_rounding_function(math.floor) },
  round = { operand_type = "float", fold = wrap_rounding_function(round_to_even) },
  sqrt = { operand_type = "float", fold = math.sqrt, cost = 8 },
  exp = { operand_type = "float", fold = math.exp, cost = 17, libm = 1 },
  decay = { operand_type = "float", fold = math.exp, cost = 13, libm = 1, approximates = "exp" },
  rough_erf = { operand_type = "float", cost = 16, libm = 1, approximates = "erf" },
  expm1 = { operand_type = "float", cost = 20, libm = 1 },
  log = { operand_type = "float", fold = math.log, cost = 24, libm = 1 },
  log1p = { operand_type = "float", cost = 36, libm = 1 },
  tanh = { operand_type = "float", cost = 24, libm = 1 },
  erf = { operand_type = "float", cost = 24, libm = 1 },
  sin = { operand_type = "float", fold = math.sin, cost = 20, libm = 1 },
  cos = { operand_type = "float", fold = math.cos, cost = 20, libm = 1 },
  tan = { operand_type = "float", fold = math.tan, cost = 28, libm = 1 },
  asin = { operand_type = "float", fold = math.asin, cost = 24, libm = 1 },
  acos = { operand_type = "float", fold = math.acos, cost = 26, libm = 1 },
  atan = { operand_type = "float", fold = math.atan, cost = 22, libm = 1 },
  pow = { operand_type = "number", fold = function(a, b) return a ^ b end, cost = 80, libm = 2 },
  fmod = { operand_type = "number", fold = math.fmod, cost = 18, libm = 2 },
  -- Used only by the math function implementations.
  nearest = { operand_type = "f32", result_type = "i32" },
  bits = { operand_type = "f32", result_type = "i32" },
  from_bits = { operand_type = "i32", result_type = "f32" },
}

---The libm functions, sorted by name.
---@type string[]
Primitives.math_function_names = List.filter(List.sorted_keys(Primitives.by_name), function(name)
  return Primitives.by_name[name].libm
end)

-- `mend_sin(fast, x)` is `fast`, or libm's sin(x) where `fast` is NaN.
for _, name in ipairs(Primitives.math_function_names) do
  Primitives.by_name["mend_" .. name] = { operand_type = "f32" }
end

---@param op string
---@return boolean is_division True if `op` fails on an integer divisor of zero.
function Primitives.is_division(op)
  return op == "div" or op == "fmod"
end

---Returns the type that the operands of `op` are cast to.
---@param op string
---@param common_type TypeName
---@param weak boolean
---@return TypeName type, boolean weak
function Primitives.get_operand_type(op, common_type, weak)
  local operand_type = Primitives.by_name[op].operand_type
  if DType.info[operand_type] then
    ---@cast operand_type TypeName
    return operand_type, false
  elseif common_type == "f16" then
    Diagnostic.raise("f16 is for storage only: it can be moved, but not computed with")
  elseif (operand_type == "float" or op == "div") and weak then
    return "f64", true
  elseif operand_type == "float" and not DType.is_float(common_type) then
    Diagnostic.raise("%s needs a float, but got %s", op, common_type)
  end
  if (op:find("^bitwise") or op:find("^shift")) and DType.is_float(common_type) then
    Diagnostic.raise("%s needs integers, but got %s", op, common_type)
  end
  return common_type == "bool" and "i32" or common_type, weak
end

---Converts as generated code does: floats truncate and saturate, NaN becomes 0, and integers wrap.
---@param value number
---@param type_name TypeName
---@return number
function Primitives.convert(value, type_name)
  local type_info = DType.info[type_name]
  if type_name == "bool" then
    return value ~= 0 and 1 or 0
  elseif type_info.float then
    return value * 1.0
  elseif type_name == "f16" then
    return value == 0 and 0 or Diagnostic.raise("f16 is for storage only: its one constant is 0")
  elseif math.type(value) == "integer" then
    return type_name == "i64" and value or (value - type_info.min) % (type_info.max - type_info.min + 1) + type_info.min
  elseif value ~= value then
    return 0
  end
  return value >= type_info.max and type_info.max
    or value <= type_info.min and type_info.min
    or math.floor((math.modf(value)))
end

---@param value number
---@return number
function Primitives.round_to_f32(value)
  return (string.unpack("f", string.pack("f", value)))
end

---@param op string
---@param values number[]
---@param type_name TypeName
---@return number? result Nil if `op` must be evaluated at run time.
function Primitives.constant_fold(op, values, type_name)
  local fold = Primitives.by_name[op].fold
  if not fold or (DType.is_integer(type_name) and (Primitives.is_division(op) or op == "pow")) then
    return nil
  end
  local result = fold(table.unpack(values))
  if type(result) == "boolean" then
    return result and 1 or 0
  end
  return result
end

---@param value number
---@return boolean is_power_of_two If true, `value` has an exact reciprocal.
function Primitives.is_power_of_two(value)
  local exponent = math.log(math.abs(value), 2)
  return math.abs(exponent) < 100 and 2 ^ math.floor(exponent + 0.5) == math.abs(value)
end

return Primitives
