-- x86-64 with AVX-512 F, DQ, BW and VL. Nests that mix element widths, or use i8, u8 or f16, use the AVX2 vector ISAs.
local List = require("gen.support.list")
local Primitives = require("gen.ir.primitives")
local Vector = require("templates.isa.vector")
local avx2 = require("templates.isa.avx2")

local merge = Vector.merge

-- In these formats, `@` is replaced by the type suffix of the intrinsics, and `#` by the mask type.
local COMMON_OPS = {
  add = "_mm512_add_@($1, $2)",
  sub = "_mm512_sub_@($1, $2)",
  abs = "_mm512_abs_@($1)",
  larger = "_mm512_max_@($1, $2)",
  smaller = "_mm512_min_@($1, $2)",
  select = "_mm512_mask_blend_@($1, $3, $2)",
  broadcast = "_mm512_set1_@($1)",
  load_masked = "_mm512_maskz_loadu_@($2, $1)",
  store_first = "_mm512_mask_storeu_@($1, (#)opf_lane_bits(0, $3), $2)",
  any = "$1 != 0",
}
local FLOATS = merge(COMMON_OPS, {
  mul = "_mm512_mul_@($1, $2)",
  div = "_mm512_div_@($1, $2)",
  fma = "_mm512_fmadd_@($1, $2, $3)",
  sqrt = "_mm512_sqrt_@($1)",
  floor = "_mm512_roundscale_@($1, (_MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC))",
  round = "_mm512_roundscale_@($1, (_MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC))",
  neg = "_mm512_xor_@($1, _mm512_set1_@(-0.0f))",
  copysign = "_mm512_or_@(_mm512_abs_@($1), _mm512_and_@(_mm512_set1_@(-0.0f), $2))",
  lt = "_mm512_cmp_@_mask($1, $2, _CMP_LT_OQ)",
  le = "_mm512_cmp_@_mask($1, $2, _CMP_LE_OQ)",
  eq = "_mm512_cmp_@_mask($1, $2, _CMP_EQ_OQ)",
  ne = "_mm512_cmp_@_mask($1, $2, _CMP_NEQ_UQ)",
  load = "_mm512_loadu_@($1)",
  store = "_mm512_storeu_@($1, $2)",
})
local MASKS = {
  broadcast = "(#)-($1 != 0)",
  both = "(#)($1 & $2)",
  either = "(#)($1 | $2)",
  invert = "(#)~$1",
  select = "(#)(($1 & $2) | (~$1 & $3))",
}
local SUFFIXES_32, SUFFIXES_64 = { ["@"] = "ps", ["#"] = "__mmask16" }, { ["@"] = "pd", ["#"] = "__mmask8" }

local function format_shuffles(vector_type, format, distances)
  return List.map(distances, function(distance)
    return format:format(vector_type, distance)
  end)
end

local function create_cross_lane_ops(vector_type)
  return {
    reduction_shuffles = format_shuffles(vector_type, "(%s)opf_swap_words((__m512i)$1, %d)", { 8, 4, 2, 1 }),
    rises = format_shuffles(vector_type, "(%s)opf_raise_words((__m512i)$1, %d)", { 1, 2, 4, 8 }),
    last = ("(%s)_mm512_permutexvar_epi32(_mm512_set1_epi32(15), (__m512i)$1)"):format(vector_type),
  }
end

local f32 = merge(
  Vector.expand_formats(FLOATS, SUFFIXES_32),
  Vector.create_strided_moves("f32x16"),
  Vector.create_math_calls("f32x16"),
  create_cross_lane_ops("__m512"),
  {
    from_lanes = "((__m512){$1})",
    first = "$1[0]",
    transpose = "opf_transpose_f32x16",
    interleaves_stores = { "opf_zip_f32x16($1, $2, 0)", "opf_zip_f32x16($1, $2, 8)" },
    nearest = "_mm512_cvtps_epi32($1)",
    bits = "_mm512_castps_si512($1)",
  }
)
local i32 = merge(
  Vector.expand_formats(COMMON_OPS, { ["@"] = "epi32", ["#"] = "__mmask16" }),
  Vector.create_strided_moves("i32x16"),
  create_cross_lane_ops("__m512i"),
  {
    neg = "_mm512_sub_epi32(_mm512_setzero_si512(), $1)",
    mul = "_mm512_mullo_epi32($1, $2)",
    bitwise_and = "_mm512_and_si512($1, $2)",
    bitwise_or = "_mm512_or_si512($1, $2)",
    bitwise_xor = "_mm512_xor_si512($1, $2)",
    shift_left = "_mm512_sllv_epi32($1, $2)",
    shift_down = "_mm512_srlv_epi32($1, $2)",
    shift_right = "_mm512_srav_epi32($1, $2)",
    dot_pairs = "_mm512_madd_epi16($1, $2)",
    lt = "_mm512_cmpgt_epi32_mask($2, $1)",
    le = "_mm512_cmple_epi32_mask($1, $2)",
    eq = "_mm512_cmpeq_epi32_mask($1, $2)",
    ne = "(__mmask16)~_mm512_cmpeq_epi32_mask($1, $2)",
    load = "_mm512_loadu_si512($1)",
    store = "_mm512_storeu_si512($1, $2)",
    from_lanes = "((__m512i)(opf_i32x16){$1})",
    first = "((opf_i32x16)$1)[0]",
    ramp = "opf_ramp_i32x16($1, $2)",
    from_bits = "_mm512_castsi512_ps($1)",
  }
)
local f64 = merge(Vector.expand_formats(FLOATS, SUFFIXES_64), Vector.create_strided_moves("wide_f64x8"), {
  from_lanes = "((__m512d){$1})",
  first = "$1[0]",
  reduction_shuffles = format_shuffles("__m512d", "(%s)opf_swap_words((__m512i)$1, %d)", { 8, 4, 2 }),
})

---@type Target
return merge(avx2, {
  name = "avx512",
  vectors = List.concat({
    {
      name = "f64x8",
      lanes = 8,
      types = { f64 = "__m512d", bool = "__mmask8" },
      ops = { f64 = f64, bool = Vector.expand_formats(MASKS, SUFFIXES_64) },
      casts = { ["bool>f64"] = "_mm512_maskz_mov_pd($1, _mm512_set1_pd(1.0))", ["f64>f64"] = "$1" },
      mask = "(__mmask8)opf_lane_bits($1, $2)",
      keep_in_register = "OPF_HOLD_WIDE($1)",
    },
    {
      name = "f32x16",
      lanes = 16,
      types = { f32 = "__m512", i32 = "__m512i", bool = "__mmask16" },
      ops = { f32 = f32, i32 = i32, bool = Vector.expand_formats(MASKS, SUFFIXES_32) },
      casts = {
        ["f32>f32"] = "$1",
        ["i32>i32"] = "$1",
        ["i32>f32"] = "_mm512_cvtepi32_ps($1)",
        ["f32>i32"] = "opf_truncate_f32x16($1)",
        ["bool>f32"] = "_mm512_maskz_mov_ps($1, _mm512_set1_ps(1.0f))",
        ["bool>i32"] = "_mm512_maskz_set1_epi32($1, 1)",
      },
      mask = "(__mmask16)opf_lane_bits($1, $2)",
      keep_in_register = "OPF_HOLD_WIDE($1)",
      pin = "OPF_PIN_WIDE($1)",
      maths = Primitives.math_function_names,
    },
  }, avx2.vectors),
  registers = 32,
  cache = { l1 = 32 << 10, l2 = 1 << 20 },
  attribute = '__attribute__((target("avx2,fma,f16c,avx512f,avx512dq,avx512bw,avx512vl")))',
  flags = List.concat(avx2.flags, { "avx512f", "avx512dq", "avx512bw", "avx512vl" }),
  base = avx2,
  emulation = "avx512_emulation.h",
  support = Vector.render_support_header("avx512"),
})
