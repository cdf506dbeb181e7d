-- Scalar expressions: the right-hand sides of index statements. Expressions are interned, so `==` compares them.
-- The constructors simplify, but always preserve NaN and infinity results.
local DType = require("gen.ir.dtype")
local List = require("gen.support.list")
local Primitives = require("gen.ir.primitives")
local Size = require("gen.ir.size")

local Expr = {}

---@class Expr
---@field id integer
---@field op string A primitive, or const, index, load, guard, cast, select, name, stop_gradient or call.
---@field type TypeName
---@field args Expr[]
---@field sizes Size[] The indices of a load, the conditions of a guard or the value of an index.
---@field uses table<Polynomial, true>
---@field weak boolean Whether it is weakly typed: like a literal, it adopts the type of the other operand.
---@field value number?
---@field tensor Tensor?
---@field name string?
---@field rule CallRule?
---@operator add(Operand): Expr
---@operator sub(Operand): Expr
---@operator mul(Operand): Expr
---@operator div(Operand): Expr
---@operator unm: Expr

---@alias Operand Expr|Size|number|boolean
---@alias CallRule fun(call: Expr, operand_index: integer, gradient: Expr): Expr?

local meta = {}
local interned, expr_count = {}, 0
local EMPTY = {}

local function intern_expr(detail, fields)
  fields.args, fields.sizes, fields.weak = fields.args or EMPTY, fields.sizes or EMPTY, fields.weak or false
  local keys = { fields.op, fields.type, fields.weak and "weak" or "", detail }
  for _, arg in ipairs(fields.args) do
    keys[#keys + 1] = arg.id
  end
  for _, size in ipairs(fields.sizes) do
    keys[#keys + 1] = "[" .. Size.get_key(size)
  end
  local key = table.concat(keys, " ")
  if not interned[key] then
    fields.uses = fields.uses or {}
    for _, operand in ipairs(List.concat(fields.args, fields.sizes)) do
      for variable in pairs(Size.get_variables(operand)) do
        fields.uses[variable] = true
      end
    end
    expr_count = expr_count + 1
    fields.id = expr_count
    interned[key] = setmetatable(fields, meta)
  end
  return interned[key]
end

---@param value any
---@return boolean
function Expr.is_expr(value)
  return getmetatable(value) == meta
end

---@param type_name TypeName
---@param value number
---@param weak boolean?
---@return Expr
function Expr.const(type_name, value, weak)
  value = Primitives.convert(value, type_name)
  local detail = math.type(value) == "float" and ("%a"):format(value) or value
  return intern_expr(detail, { op = "const", type = type_name, value = value, weak = weak })
end

---@param value Operand
---@return Expr
function Expr.from(value)
  if Expr.is_expr(value) then
    return value --[[@as Expr]]
  elseif type(value) == "boolean" then
    return Expr.const("bool", value and 1 or 0)
  elseif type(value) == "number" then
    return Expr.const(math.type(value) == "float" and "f64" or "i64", value, true)
  end
  return intern_expr("", { op = "index", type = "i64", sizes = { value }, weak = true })
end

---@param tensor Tensor
---@param index Size[]
---@return Expr
function Expr.load(tensor, index)
  return intern_expr(tensor.id, { op = "load", type = tensor.type, tensor = tensor, sizes = index })
end

---Creates a unique opaque value, identified in generated code by `name`.
---@param name string
---@param type_name TypeName
---@param variables Polynomial[] The loop variables that it depends on.
---@return Expr
function Expr.variable(name, type_name, variables)
  return intern_expr(expr_count, { op = "name", type = type_name, name = name, uses = List.to_set(variables) })
end

---@param operand Operand
---@param type_name TypeName
---@param weak boolean?
---@return Expr
function Expr.cast(operand, type_name, weak)
  local expr = Expr.from(operand)
  if expr.type == type_name and expr.weak == (weak or false) then
    return expr
  elseif expr.op == "const" and (type_name ~= "f16" or expr.value == 0) then
    return Expr.const(type_name, expr.value, weak)
  elseif expr.weak and (expr.op == "select" or expr.op == "guard") then
    local args = List.slice(expr.args, 1)
    for index = #args - 1, #args do
      args[index] = Expr.cast(args[index], type_name, weak)
    end
    return Expr.rebuild(expr, args, expr.sizes)
  elseif
    (expr.type == "f16" or type_name == "f16") and not (DType.is_float(expr.type) or DType.is_float(type_name))
  then
    return Expr.cast(Expr.cast(expr, "f32"), type_name, weak)
  end
  return intern_expr("", { op = "cast", type = type_name, args = { expr }, weak = weak })
end

---Returns the promoted type of arithmetic on `exprs`.
---@param exprs Expr[]
---@return TypeName type, boolean weak
function Expr.get_common_type(exprs)
  local strong, weak
  for _, expr in ipairs(exprs) do
    if expr.weak then
      weak = DType.promote(weak or expr.type, expr.type)
    else
      strong = DType.promote(strong or expr.type, expr.type)
    end
  end
  if not strong or (weak and (strong == "bool" or (DType.is_float(weak) and DType.is_integer(strong)))) then
    return weak, true
  end
  return strong, false
end

local function cast_all(exprs, type_name, weak)
  return List.map(exprs, function(expr)
    return Expr.cast(expr, type_name, weak)
  end)
end

---@param condition Operand
---@param true_value Operand
---@param false_value Operand
---@return Expr
function Expr.select(condition, true_value, false_value)
  local predicate, branches = Expr.cast(condition, "bool"), { Expr.from(true_value), Expr.from(false_value) }
  local type_name, weak = Expr.get_common_type(branches)
  branches = cast_all(branches, type_name, weak)
  if predicate.op == "const" or branches[1] == branches[2] then
    return branches[predicate.value == 0 and 2 or 1]
  end
  return intern_expr("", { op = "select", type = type_name, args = List.concat({ predicate }, branches), weak = weak })
end

---Evaluates to `value` where all `conditions` hold, and to `otherwise` elsewhere. Unlike `select`, it evaluates
---`value` only where they hold, so it can bounds-check a load.
---@param conditions Size[]
---@param value Operand
---@param otherwise Operand
---@return Expr
function Expr.guard(conditions, value, otherwise)
  local branches = { Expr.from(value), Expr.from(otherwise) }
  local type_name, weak = Expr.get_common_type(branches)
  local guarded, fallback = table.unpack(cast_all(branches, type_name, weak))
  if guarded.op == "guard" and guarded.args[2] == fallback then
    conditions, guarded = List.concat(conditions, guarded.sizes), guarded.args[1]
  end
  local unproven = List.filter(List.unique(conditions), function(condition)
    return not Size.is_provable(condition)
  end)
  if #unproven == 0 or guarded == fallback then
    return guarded
  elseif List.find(unproven, Size.is_refutable) then
    return fallback
  end
  return intern_expr(
    "",
    { op = "guard", type = type_name, args = { guarded, fallback }, sizes = unproven, weak = weak }
  )
end

local function expand_small_power(base, exponent)
  if exponent == 0 then
    return Expr.const(base.type, 1, base.weak)
  elseif exponent == 1 or exponent == 2 or exponent == 3 then
    return exponent == 1 and base or expand_small_power(base, exponent - 1) * base
  elseif not DType.is_float(base.type) then
    return nil
  elseif exponent == 0.5 then
    -- Unlike sqrt(x), pow(x, 0.5) is positive at -0 and at -infinity.
    return Expr.select(Expr.apply("eq", base, -math.huge), math.huge, Expr.apply("sqrt", base) + 0)
  end
  return (exponent == -0.5 or exponent == -1) and 1 / expand_small_power(base, -exponent) or nil
end

local function simplify_primitive(op, a, b)
  if (op == "mul" or op == "div") and b.value == 1 then
    return a
  elseif op == "mul" and a.value == 1 then
    return b
  elseif (op == "larger" or op == "smaller") and a == b then
    return a
  elseif op == "neg" and a.op == "neg" then
    return a.args[1]
  elseif op == "abs" and a.op == "neg" then
    return Expr.apply("abs", a.args[1])
  elseif op == "pow" and b.value then
    return expand_small_power(a, b.value)
  elseif op == "div" and DType.is_float(a.type) and b.value and Primitives.is_power_of_two(b.value) then
    return a * (1 / b.value)
  end
end

---Applies the primitive `op`, after casting its operands to a common type.
---@param op string
---@param ... Operand
---@return Expr
function Expr.apply(op, ...)
  local primitive, args = Primitives.by_name[op], List.map({ ... }, Expr.from)
  local type_name, weak = Expr.get_common_type(args)
  type_name, weak = Primitives.get_operand_type(op, type_name, weak)
  args = cast_all(args, type_name, weak)
  local result_type = primitive.result_type or type_name
  weak = weak and not primitive.result_type
  local values = List.pluck(args, "value")
  local folded = #values == #args and Primitives.constant_fold(op, values, type_name)
  if folded then
    return Expr.const(result_type, folded, weak)
  end
  if primitive.result_type == "bool" and args[1] == args[2] and not DType.is_float(type_name) then
    return Expr.from(primitive.fold(0, 0))
  end
  return simplify_primitive(op, args[1], args[2])
    or intern_expr("", { op = op, type = result_type, args = args, weak = weak })
end

for metamethod, op in pairs({ __add = "add", __sub = "sub", __mul = "mul", __div = "div" }) do
  meta[metamethod] = function(a, b)
    return Expr.apply(op, a, b)
  end
end

function meta.__unm(a)
  return Expr.apply("neg", a)
end

---Returns the maximum or minimum of `a` and `b`, or NaN if either is NaN.
---@param op "larger"|"smaller"
---@param a Operand
---@param b Operand
---@return Expr
function Expr.apply_min_max(op, a, b)
  local first, second = Expr.from(a), Expr.from(b)
  if second.op == "const" then
    first, second = second, first
  end
  local result = Expr.apply(op, first, second)
  return DType.is_float(first.type) and Expr.select(Expr.apply("ne", first, first), first, result) or result
end

---Wraps `expr` so that differentiation treats it as a constant.
---@param expr Expr
---@return Expr
function Expr.stop_gradient(expr)
  if expr.op == "const" or not DType.is_float(expr.type) then
    return expr
  end
  return intern_expr("", { op = "stop_gradient", type = expr.type, args = { expr }, weak = expr.weak })
end

---Wraps `value` so that its derivatives with respect to `operands` are computed by `rule`.
---@param key string Equal for calls that have the same rule.
---@param rule CallRule
---@param value Expr
---@param operands Expr[]
---@return Expr
function Expr.call(key, rule, value, operands)
  if value.weak or value.op == "const" or not DType.is_float(value.type) then
    return value
  end
  local args = List.concat({ value }, operands)
  return intern_expr(key, { op = "call", type = value.type, args = args, name = key, rule = rule })
end

---Returns `expr` with its `args` and `sizes` replaced.
---@param expr Expr
---@param args Expr[]
---@param sizes Size[]
---@return Expr
function Expr.rebuild(expr, args, sizes)
  local op = expr.op
  if List.equals(args, expr.args) and List.equals(sizes, expr.sizes) then
    return expr
  elseif op == "load" then
    return Expr.load(expr.tensor, sizes)
  elseif op == "index" then
    return Expr.from(sizes[1])
  elseif op == "cast" then
    return Expr.cast(args[1], expr.type, expr.weak)
  elseif op == "guard" then
    return Expr.guard(sizes, args[1], args[2])
  elseif op == "select" or op == "stop_gradient" then
    return Expr[op](table.unpack(args))
  elseif op == "call" then
    return Expr.call(expr.name, expr.rule, args[1], List.slice(args, 2))
  end
  return Expr.apply(op, table.unpack(args))
end

return Expr
