-- The scalar ISA: the primitives in portable C, which every target uses for scalar values.
local DType = require("gen.ir.dtype")
local Primitives = require("gen.ir.primitives")

local function merge(base, overrides)
  local merged = {}
  for _, ops in ipairs({ base, overrides }) do
    for name, format in pairs(ops) do
      merged[name] = format
    end
  end
  return merged
end

local MOVES = { select = "$1 ? $2 : $3" }
local COMPARISON_OPS = merge(MOVES, {
  lt = "$1 < $2",
  le = "$1 <= $2",
  eq = "$1 == $2",
  ne = "$1 != $2",
  larger = "$1 > $2 ? $1 : $2",
  smaller = "$1 < $2 ? $1 : $2",
})

local function create_float_ops(suffix)
  local ops = merge(
    COMPARISON_OPS,
    { add = "$1 + $2", sub = "$1 - $2", mul = "$1 * $2", div = "$1 / $2", neg = "-$1", fma = "$1 * $2 + $3" }
  )
  for name, libm_name in pairs({ abs = "fabs", sqrt = "sqrt", floor = "floor", round = "rint" }) do
    ops[name] = libm_name .. suffix .. "($1)"
  end
  for _, name in ipairs(Primitives.math_function_names) do
    local primitive = Primitives.by_name[name]
    ops[name] = (primitive.approximates or name) .. suffix .. (primitive.libm == 1 and "($1)" or "($1, $2)")
  end
  return merge(ops, { copysign = "copysign" .. suffix .. "($1, $2)" })
end

-- Signed overflow is undefined in C, so the arithmetic is done unsigned, and wraps.
local function create_integer_ops(type_name)
  local cast = ("(%s)"):format(DType.info[type_name].c)
  local unsigned = type_name == "i64" and "(uint64_t)" or "(uint32_t)"
  local function format_wrapping_op(operator)
    return ("%s(%s$1 %s %s$2)"):format(cast, unsigned, operator, unsigned)
  end
  local negated = ("%s(0 - %s$1)"):format(cast, unsigned)
  return merge(COMPARISON_OPS, {
    add = format_wrapping_op("+"),
    sub = format_wrapping_op("-"),
    mul = format_wrapping_op("*"),
    neg = negated,
    abs = type_name == "u8" and "$1" or "$1 < 0 ? " .. negated .. " : $1",
    div = cast .. "opf_quotient($1, $2)",
    pow = cast .. "opf_power($1, $2)",
    fmod = cast .. "opf_remainder($1, $2)",
    bitwise_and = format_wrapping_op("&"),
    bitwise_or = format_wrapping_op("|"),
    bitwise_xor = format_wrapping_op("^"),
    shift_down = format_wrapping_op(">>"),
    shift_left = format_wrapping_op("<<"),
    shift_right = "$1 >> $2",
    dot_pairs = "opf_dot_pairs($1, $2)",
    from_bits = "opf_from_bits($1)",
  })
end

local function get_cast_format(from, to)
  local type_info = DType.info[to]
  if to == "f16" or from == "f16" then
    return to == "f16" and "opf_to_half($1)" or "opf_from_half($1)"
  elseif to == "bool" or from == "bool" then
    return ("(%s)($1 != 0)"):format(type_info.c)
  elseif DType.is_float(from) and DType.is_integer(to) then
    local min_literal = type_info.bytes == 8 and "INT64_MIN" or ("%d"):format(type_info.min)
    return ("(%s)opf_saturate($1, %s, %d)"):format(type_info.c, min_literal, type_info.max)
  end
  return ("(%s)$1"):format(type_info.c)
end

---@param f32_suffix string? The name suffix of the float32 functions of libm.
---@param uses_generated_math boolean? Whether the common functions come from templates/math/functions.lua, not libm.
---@return VectorIsa
local function create_scalar_isa(f32_suffix, uses_generated_math)
  local math_names = uses_generated_math and { "exp", "decay", "log", "log1p", "tanh", "erf", "rough_erf" } or nil
  local isa = {
    name = "f32",
    lanes = 1,
    types = {},
    casts = {},
    maths = math_names,
    ops = { f16 = MOVES, f64 = create_float_ops("") },
  }
  isa.ops.f32 = merge(create_float_ops(f32_suffix or ""), { nearest = "opf_nearest($1)", bits = "opf_bits($1)" })
  isa.ops.bool = merge(MOVES, { both = "($1 != 0) & ($2 != 0)", either = "($1 != 0) | ($2 != 0)", invert = "!$1" })
  for _, name in ipairs(math_names or {}) do
    isa.ops.f32[name] = ("opf_%s_f32($1)"):format(name)
  end
  for _, from in ipairs(DType.names) do
    isa.types[from] = DType.info[from].c
    isa.ops[from] = isa.ops[from] or create_integer_ops(from)
    for _, to in ipairs(DType.names) do
      isa.casts[from .. ">" .. to] = get_cast_format(from, to)
    end
  end
  return isa
end

return create_scalar_isa
