-- AArch64, with its Advanced SIMD instructions.
local Primitives = require("gen.ir.primitives")
local Vector = require("templates.isa.vector")

local merge = Vector.merge

-- In these formats, `@` is replaced by the type suffix of the intrinsics, `#` by the mask suffix, and `&` by the vector
-- type.
local MOVES = {
  select = "vbslq_@($1, $2, $3)",
  broadcast = "vdupq_n_@($1)",
  from_lanes = "(&){$1}",
  first = "vgetq_lane_@($1, 0)",
}
local COMMON_OPS = merge(MOVES, {
  add = "vaddq_@($1, $2)",
  sub = "vsubq_@($1, $2)",
  mul = "vmulq_@($1, $2)",
  neg = "vnegq_@($1)",
  abs = "vabsq_@($1)",
  lt = "vcltq_@($1, $2)",
  le = "vcleq_@($1, $2)",
  eq = "vceqq_@($1, $2)",
  ne = "~vceqq_@($1, $2)",
})
local FLOATS = merge(COMMON_OPS, {
  div = "vdivq_@($1, $2)",
  fma = "vfmaq_@($3, $1, $2)",
  sqrt = "vsqrtq_@($1)",
  floor = "vrndmq_@($1)",
  round = "vrndnq_@($1)",
  copysign = "vbslq_@(vreinterpretq_#_@(vdupq_n_@(-0.0f)), $2, $1)",
  -- `vmaxq` and `vminq` have different NaN semantics.
  larger = "vbslq_@(vcgtq_@($1, $2), $1, $2)",
  smaller = "vbslq_@(vcltq_@($1, $2), $1, $2)",
})
local FULL_VECTOR_OPS = { load = "vld1q_@($1)", store = "vst1q_@($1, $2)", any = "vmaxvq_u32((uint32x4_t)$1) != 0" }
local MASKS = {
  broadcast = "(&)vdupq_n_s32(-($1 != 0))",
  both = "vandq_#($1, $2)",
  either = "vorrq_#($1, $2)",
  invert = "~$1",
  select = "vbslq_#($1, $2, $3)",
}
local F32, F64 =
  { ["@"] = "f32", ["#"] = "u32", ["&"] = "float32x4_t" }, { ["@"] = "f64", ["#"] = "u64", ["&"] = "float64x2_t" }
local I32 = { ["@"] = "s32", ["&"] = "int32x4_t" }

local function create_cross_lane_ops(suffixes)
  local function expand_formats(formats)
    return Vector.expand_formats(formats, suffixes)
  end
  return {
    reduction_shuffles = expand_formats({ "vextq_@($1, $1, 2)", "vrev64q_@($1)" }),
    rises = expand_formats({ "vextq_@(vdupq_n_@(0), $1, 3)", "vextq_@(vdupq_n_@(0), $1, 2)" }),
    last = expand_formats({ "vdupq_laneq_@($1, 3)" })[1],
  }
end

local f32 = merge(
  Vector.expand_formats(merge(FLOATS, FULL_VECTOR_OPS), F32),
  Vector.create_strided_moves("f32x4"),
  Vector.create_math_calls("f32x4"),
  create_cross_lane_ops(F32),
  {
    transpose = "opf_transpose_f32x4",
    interleaves_stores = { "vzip1q_f32($1, $2)", "vzip2q_f32($1, $2)" },
    nearest = "vcvtnq_s32_f32($1)",
    bits = "vreinterpretq_s32_f32($1)",
  }
)
-- Signed vectors must not overflow in C, so their arithmetic is done unsigned.
local function format_wrapping_op(operator)
  return ("(int32x4_t)((uint32x4_t)$1 %s (uint32x4_t)$2)"):format(operator)
end
local i32 = merge(
  Vector.expand_formats(merge(COMMON_OPS, FULL_VECTOR_OPS), I32),
  Vector.create_strided_moves("i32x4"),
  create_cross_lane_ops(I32),
  {
    add = format_wrapping_op("+"),
    sub = format_wrapping_op("-"),
    mul = format_wrapping_op("*"),
    neg = "(int32x4_t)-(uint32x4_t)$1",
    larger = "vmaxq_s32($1, $2)",
    smaller = "vminq_s32($1, $2)",
    bitwise_and = "vandq_s32($1, $2)",
    bitwise_or = "vorrq_s32($1, $2)",
    bitwise_xor = "veorq_s32($1, $2)",
    shift_left = "vshlq_s32($1, $2)",
    shift_right = "vshlq_s32($1, vnegq_s32($2))",
    shift_down = "(int32x4_t)vshlq_u32((uint32x4_t)$1, vnegq_s32($2))",
    dot_pairs = "opf_dot_pairs_i32x4((int16x8_t)$1, (int16x8_t)$2)",
    ramp = "opf_ramp_i32x4($1, $2)",
    from_bits = "vreinterpretq_f32_s32($1)",
  }
)
local f64 = merge(
  Vector.expand_formats(merge(FLOATS, FULL_VECTOR_OPS), F64),
  Vector.create_strided_moves("f64x2"),
  { reduction_shuffles = { "vextq_f64($1, $1, 1)" } }
)
local mask32 = merge(Vector.expand_formats(MASKS, { ["#"] = "u32", ["&"] = "uint32x4_t" }), {
  load_strided = "vcgtzq_s32(opf_load_strided_u8x4($1, $2, $3, $4))",
  store_strided = "opf_store_strided_u8x4($1, (int32x4_t)vshrq_n_u32($2, 31), $3, $4)",
  reduction_shuffles = create_cross_lane_ops({ ["@"] = "u32" }).reduction_shuffles,
  first = "vgetq_lane_u32($1, 0) & 1",
})

-- i8, u8 and f16 values are widened to 32 bits in registers, and support only moves and casts.
local function create_small_type_ops(type_name)
  return merge(Vector.expand_formats(MOVES, I32), Vector.create_strided_moves(type_name .. "x4"))
end

local casts = {
  ["f32>f32"] = "$1",
  ["f32>i32"] = "vcvtq_s32_f32($1)",
  ["f32>i8"] = "vmaxq_s32(vminq_s32(vcvtq_s32_f32($1), vdupq_n_s32(127)), vdupq_n_s32(-128))",
  ["f32>u8"] = "(int32x4_t)vminq_u32(vcvtq_u32_f32($1), vdupq_n_u32(255))",
  ["f32>f16"] = "(int32x4_t)vmovl_u16(vreinterpret_u16_f16(vcvt_f16_f32($1)))",
  ["f16>f32"] = "vcvt_f32_f16(vreinterpret_f16_s16(vmovn_s32($1)))",
  ["f32>bool"] = "~vceqzq_f32($1)",
  ["bool>f32"] = "(float32x4_t)vandq_u32($1, (uint32x4_t)vdupq_n_f32(1))",
  ["bool>i32"] = "(int32x4_t)vshrq_n_u32($1, 31)",
}
for _, from in ipairs({ "i32", "i8", "u8" }) do
  casts[from .. ">i32"], casts[from .. ">f32"], casts[from .. ">bool"] = "$1", "vcvtq_f32_s32($1)", "vtstq_s32($1, $1)"
end

---@type Target
return {
  name = "neon",
  kind = "cpu",
  scalar = require("templates.isa.scalar")("f", true),
  vectors = {
    {
      name = "f64x2",
      lanes = 2,
      types = { f64 = "float64x2_t", bool = "uint64x2_t" },
      ops = { f64 = f64, bool = Vector.expand_formats(MASKS, { ["#"] = "u64", ["&"] = "uint64x2_t" }) },
      casts = { ["f64>f64"] = "$1" },
      mask = "(uint64x2_t)opf_lanes_u32x4(2 * ($1), 2 * ($2))",
      keep_in_register = "$1",
    },
    {
      name = "f32x4",
      lanes = 4,
      -- stylua: ignore
      types = {
        f32 = "float32x4_t", bool = "uint32x4_t", i32 = "int32x4_t", i8 = "int32x4_t", u8 = "int32x4_t", f16 = "int32x4_t",
      },
      ops = {
        f32 = f32,
        i32 = i32,
        bool = mask32,
        i8 = create_small_type_ops("i8"),
        u8 = create_small_type_ops("u8"),
        f16 = create_small_type_ops("f16"),
      },
      casts = casts,
      mask = "opf_lanes_u32x4($1, $2)",
      keep_in_register = "$1",
      maths = Primitives.math_function_names,
    },
  },
  registers = 32,
  cache = { l1 = 32 << 10, l2 = 512 << 10 },
  architecture = "aarch64",
  flags = { "asimd" },
  support = Vector.render_support_header("neon"),
}
