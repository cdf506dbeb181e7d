-- x86-64 with AVX2, FMA and F16C.
local List = require("gen.support.list")
local Primitives = require("gen.ir.primitives")
local Vector = require("templates.isa.vector")

local merge, create_strided_moves = Vector.merge, Vector.create_strided_moves

-- In these formats, `@` is replaced by the type suffix of the intrinsics.
local FLOAT_ARITHMETIC = {
  add = "_mm256_add_@($1, $2)",
  sub = "_mm256_sub_@($1, $2)",
  mul = "_mm256_mul_@($1, $2)",
  div = "_mm256_div_@($1, $2)",
  fma = "_mm256_fmadd_@($1, $2, $3)",
  sqrt = "_mm256_sqrt_@($1)",
  floor = "_mm256_floor_@($1)",
  round = "_mm256_round_@($1, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC)",
  neg = "_mm256_xor_@($1, _mm256_set1_@(-0.0f))",
  abs = "_mm256_andnot_@(_mm256_set1_@(-0.0f), $1)",
  copysign = "_mm256_or_@(_mm256_andnot_@(_mm256_set1_@(-0.0f), $1), _mm256_and_@(_mm256_set1_@(-0.0f), $2))",
  larger = "_mm256_max_@($1, $2)",
  smaller = "_mm256_min_@($1, $2)",
  lt = "_mm256_cmp_@($1, $2, _CMP_LT_OQ)",
  le = "_mm256_cmp_@($1, $2, _CMP_LE_OQ)",
  eq = "_mm256_cmp_@($1, $2, _CMP_EQ_OQ)",
  ne = "_mm256_cmp_@($1, $2, _CMP_NEQ_UQ)",
  select = "_mm256_blendv_@($3, $2, $1)",
}
local FLOAT_MOVES = {
  load = "_mm256_loadu_@($1)",
  load_masked = "_mm256_maskload_@($1, _mm256_cast@_si256($2))",
  store = "_mm256_storeu_@($1, $2)",
  broadcast = "_mm256_set1_@($1)",
  from_lanes = "_mm256_setr_@($1)",
  any = "_mm256_movemask_@($1) != 0",
}
local MASKS = {
  broadcast = "_mm256_castsi256_@(_mm256_set1_epi32(-($1 != 0)))",
  both = "_mm256_and_@($1, $2)",
  either = "_mm256_or_@($1, $2)",
  invert = "_mm256_xor_@($1, _mm256_castsi256_@(_mm256_set1_epi32(-1)))",
  select = FLOAT_ARITHMETIC.select,
}

-- In these formats, `#` is replaced by the integer suffix, and `@` by the float suffix of the same width, used for
-- masks.
local INTEGER_ARITHMETIC = {
  add = "_mm256_add_#($1, $2)",
  sub = "_mm256_sub_#($1, $2)",
  neg = "_mm256_sub_#(_mm256_setzero_si256(), $1)",
  bitwise_and = "_mm256_and_si256($1, $2)",
  bitwise_or = "_mm256_or_si256($1, $2)",
  bitwise_xor = "_mm256_xor_si256($1, $2)",
  shift_left = "_mm256_sllv_#($1, $2)",
  shift_down = "_mm256_srlv_#($1, $2)",
  lt = "_mm256_castsi256_@(_mm256_cmpgt_#($2, $1))",
  le = "_mm256_castsi256_@(_mm256_xor_si256(_mm256_cmpgt_#($1, $2), _mm256_set1_epi32(-1)))",
  eq = "_mm256_castsi256_@(_mm256_cmpeq_#($1, $2))",
  ne = "_mm256_castsi256_@(_mm256_xor_si256(_mm256_cmpeq_#($1, $2), _mm256_set1_epi32(-1)))",
  select = "_mm256_blendv_epi8($3, $2, _mm256_cast@_si256($1))",
}
local INTEGER_MOVES = {
  load = "_mm256_loadu_si256((const __m256i *)(const void *)$1)",
  load_masked = "_mm256_maskload_#((const void *)$1, _mm256_cast@_si256($2))",
  store = "_mm256_storeu_si256((__m256i *)(void *)$1, $2)",
  any = FLOAT_MOVES.any,
}
local SUFFIXES_32, SUFFIXES_64 = { ["@"] = "ps", ["#"] = "epi32" }, { ["@"] = "pd", ["#"] = "epi64" }

local function create_ops(suffixes, formats, name, overrides)
  return merge(Vector.expand_formats(formats, suffixes), name and create_strided_moves(name) or {}, overrides or {})
end

local f32 = create_ops(SUFFIXES_32, merge(FLOAT_ARITHMETIC, FLOAT_MOVES, Vector.create_math_calls("f32x8")), "f32x8", {
  store_first = "opf_store_first($1, _mm256_castps_si256($2), $3)",
  transpose = "opf_transpose_f32x8",
  -- Interleaves the lanes of two vectors: the low half of the result, then the high half.
  interleaves_stores = {
    "_mm256_permute2f128_ps(_mm256_unpacklo_ps($1, $2), _mm256_unpackhi_ps($1, $2), 0x20)",
    "_mm256_permute2f128_ps(_mm256_unpacklo_ps($1, $2), _mm256_unpackhi_ps($1, $2), 0x31)",
  },
  reduction_shuffles = {
    "_mm256_permute2f128_ps($1, $1, 1)",
    "_mm256_permute_ps($1, 0x4e)",
    "_mm256_permute_ps($1, 0xb1)",
  },
  first = "_mm256_cvtss_f32($1)",
  last = "_mm256_permutevar8x32_ps($1, _mm256_set1_epi32(7))",
  ramp = "opf_narrow_f64x8(opf_ramp_f64x4($1, $2), opf_ramp_f64x4($1 + 4 * ($2), $2))",
  nearest = "_mm256_cvtps_epi32($1)",
  bits = "_mm256_castps_si256($1)",
})

local I32_ARITHMETIC = create_ops(SUFFIXES_32, INTEGER_ARITHMETIC, nil, {
  mul = "_mm256_mullo_epi32($1, $2)",
  div = "opf_quotient_i32x8($1, $2)",
  fmod = "_mm256_sub_epi32($1, _mm256_mullo_epi32(opf_quotient_i32x8($1, $2), $2))",
  abs = "_mm256_abs_epi32($1)",
  larger = "_mm256_max_epi32($1, $2)",
  smaller = "_mm256_min_epi32($1, $2)",
})
local I32_LANE_OPS = {
  broadcast = "_mm256_set1_epi32($1)",
  from_lanes = "_mm256_setr_epi32($1)",
  select = I32_ARITHMETIC.select,
  reduction_shuffles = {
    "_mm256_permute2x128_si256($1, $1, 1)",
    "_mm256_shuffle_epi32($1, 0x4e)",
    "_mm256_shuffle_epi32($1, 0xb1)",
  },
  first = "_mm_cvtsi128_si32(_mm256_castsi256_si128($1))",
}
local i32 = create_ops(
  SUFFIXES_32,
  INTEGER_MOVES,
  "i32x8",
  merge(I32_ARITHMETIC, I32_LANE_OPS, {
    store_first = "opf_store_first($1, $2, $3)",
    transpose = "opf_transpose_i32x8",
    -- Adding these lane shifts in sequence computes the inclusive prefix sum of the lanes.
    rises = {
      "_mm256_slli_si256($1, 4)",
      "_mm256_slli_si256($1, 8)",
      "_mm256_shuffle_epi32(_mm256_permute2x128_si256($1, $1, 0x08), 0xff)",
    },
    last = "_mm256_permutevar8x32_epi32($1, _mm256_set1_epi32(7))",
    ramp = "opf_ramp_i32x8($1, $2)",
    dot_pairs = "_mm256_madd_epi16($1, $2)",
    shift_right = "_mm256_srav_epi32($1, $2)",
    from_bits = "_mm256_castsi256_ps($1)",
  })
)
f32.rises = List.map(i32.rises, function(lane_shift)
  return ("_mm256_castsi256_ps(%s)"):format((lane_shift:gsub("%$1", "_mm256_castps_si256($1)")))
end)

local mask32 = create_ops(SUFFIXES_32, MASKS, nil, {
  load_strided = "_mm256_castsi256_ps(_mm256_cmpgt_epi32(opf_load_strided_u8x8($1, $2, $3, $4), _mm256_setzero_si256()))",
  store_strided = "opf_store_strided_u8x8($1, _mm256_srli_epi32(_mm256_castps_si256($2), 31), $3, $4)",
  reduction_shuffles = f32.reduction_shuffles,
  first = "_mm256_movemask_ps($1) & 1",
})

local COMPARISONS = List.to_set({ "lt", "le", "eq", "ne" })
local WRAP =
  { u8 = "_mm256_and_si256(%s, _mm256_set1_epi32(255))", i8 = "_mm256_srai_epi32(_mm256_slli_epi32(%s, 24), 24)" }

-- i8, u8 and f16 values are widened to 32 bits in registers.
local function create_small_type_ops(type_name)
  local ops = merge(I32_LANE_OPS, create_strided_moves(type_name .. "x8"))
  for name, format in pairs(WRAP[type_name] and I32_ARITHMETIC or {}) do
    ops[name] = ops[name] or COMPARISONS[name] and format or WRAP[type_name]:format(format)
  end
  return ops
end

local F64_ARITHMETIC = create_ops(SUFFIXES_64, FLOAT_ARITHMETIC)
local f64 = create_ops(
  SUFFIXES_64,
  FLOAT_MOVES,
  "f64x4",
  merge(F64_ARITHMETIC, {
    store_first = "opf_store_first($1, _mm256_castpd_si256($2), 2 * ($3))",
    transpose = "opf_transpose_f64x4",
    reduction_shuffles = { "_mm256_permute2f128_pd($1, $1, 1)", "_mm256_permute_pd($1, 5)" },
    first = "_mm256_cvtsd_f64($1)",
    ramp = "opf_ramp_f64x4($1, $2)",
  })
)
local I64_ARITHMETIC = create_ops(SUFFIXES_64, INTEGER_ARITHMETIC, nil, {
  mul = "opf_product_i64x4($1, $2)",
  abs = "_mm256_blendv_epi8($1, _mm256_sub_epi64(_mm256_setzero_si256(), $1), _mm256_cmpgt_epi64(_mm256_setzero_si256(), $1))",
  larger = "_mm256_blendv_epi8($2, $1, _mm256_cmpgt_epi64($1, $2))",
  smaller = "_mm256_blendv_epi8($1, $2, _mm256_cmpgt_epi64($1, $2))",
})
local i64 = create_ops(
  SUFFIXES_64,
  INTEGER_MOVES,
  "i64x4",
  merge(I64_ARITHMETIC, {
    store_first = "opf_store_first($1, $2, 2 * ($3))",
    broadcast = "_mm256_set1_epi64x($1)",
    from_lanes = "_mm256_setr_epi64x($1)",
    transpose = "opf_transpose_i64x4",
    reduction_shuffles = { "_mm256_permute2x128_si256($1, $1, 1)", "_mm256_shuffle_epi32($1, 0x4e)" },
    first = "_mm_cvtsi128_si64(_mm256_castsi256_si128($1))",
    ramp = "opf_ramp_i64x4($1, $2)",
  })
)

local function format_pair(type_name, low, high)
  return ("(opf_%sx8){%s, %s}"):format(type_name, low, high)
end

local function format_halves(format, replacements)
  return (format:gsub("%$%d", replacements and replacements[1] or "%0.low")),
    (format:gsub("%$%d", replacements and replacements[2] or "%0.high"))
end

-- In the 8-lane ISA, a vector of 64-bit values occupies two registers.
local function create_paired_ops(type_name, ops, arithmetic)
  local paired = {
    broadcast = format_pair(type_name, ops.broadcast, ops.broadcast),
    ramp = format_pair(type_name, format_halves(ops.ramp, { {}, { ["$1"] = "$1 + 4 * ($2)" } })),
    load_strided = format_pair(
      type_name,
      format_halves(ops.load_strided, { {}, { ["$1"] = "$1 + 4 * ($2)", ["$3"] = "$3 - 4", ["$4"] = "$4 - 4" } })
    ),
    store_strided = ("%s, %s"):format(
      format_halves(
        ops.store_strided,
        { { ["$2"] = "$2.low" }, { ["$1"] = "$1 + 4 * ($3)", ["$2"] = "$2.high", ["$4"] = "$4 - 4" } }
      )
    ),
    reduction_shuffles = List.concat(
      { format_pair(type_name, "$1.high", "$1.low") },
      List.map(ops.reduction_shuffles, function(shuffle)
        return format_pair(type_name, format_halves(shuffle))
      end)
    ),
    first = format_halves(ops.first),
  }
  for name, format in pairs(arithmetic) do
    local low, high = format_halves(format)
    paired[name] = COMPARISONS[name] and ("opf_narrow_mask(%s, %s)"):format(low, high)
      or format_pair(type_name, low, high)
  end
  paired.select_less_than = format_pair(
    type_name,
    format_halves((arithmetic.select:gsub("%$%d", { ["$1"] = arithmetic.lt, ["$2"] = "$3", ["$3"] = "$4" })))
  )
  paired.select = paired.select:gsub("%$1%.(%a+)", "opf_%1_mask($1)")
  return paired
end

local LOW_HALF, HIGH_HALF = "_mm256_castsi256_si128(%s)", "_mm256_extracti128_si256(%s, 1)"
local function format_widening_cast(type_name, convert)
  return format_pair(type_name, convert:format(LOW_HALF), convert:format(HIGH_HALF))
end

-- Casts go through i32 if it can represent every source value.
local TO_I32 = {
  i32 = "$1",
  i8 = "$1",
  u8 = "$1",
  bool = "_mm256_srli_epi32(_mm256_castps_si256($1), 31)",
}
local FROM_I32 = {
  i32 = "%s",
  i8 = WRAP.i8,
  u8 = WRAP.u8,
  f32 = "_mm256_cvtepi32_ps(%s)",
  f64 = format_widening_cast("f64", "_mm256_cvtepi32_pd(%s)"),
  i64 = format_widening_cast("i64", "_mm256_cvtepi32_epi64(%s)"),
  bool = "_mm256_cmp_ps(_mm256_cvtepi32_ps(%s), _mm256_setzero_ps(), _CMP_NEQ_UQ)",
}
local casts = {
  ["bool>f32"] = "_mm256_and_ps($1, _mm256_set1_ps(1.0f))",
  ["f32>bool"] = "_mm256_cmp_ps($1, _mm256_setzero_ps(), _CMP_NEQ_UQ)",
  ["f32>i32"] = "opf_truncate_f32x8($1)",
  ["f32>i8"] = "_mm256_and_si256(_mm256_cvttps_epi32(_mm256_min_ps(_mm256_max_ps($1, _mm256_set1_ps(-128.0f)), _mm256_set1_ps(127.0f))), _mm256_castps_si256(_mm256_cmp_ps($1, $1, _CMP_ORD_Q)))",
  ["f32>u8"] = "_mm256_cvttps_epi32(_mm256_min_ps(_mm256_max_ps($1, _mm256_setzero_ps()), _mm256_set1_ps(255.0f)))",
  ["f32>f16"] = "_mm256_cvtepu16_epi32(_mm256_cvtps_ph($1, _MM_FROUND_TO_NEAREST_INT))",
  ["f16>f32"] = "_mm256_cvtph_ps(opf_pack_halves($1))",
  ["f32>f64"] = format_pair(
    "f64",
    "_mm256_cvtps_pd(_mm256_castps256_ps128($1))",
    "_mm256_cvtps_pd(_mm256_extractf128_ps($1, 1))"
  ),
  ["f64>f32"] = "opf_narrow_f64x8($1.low, $1.high)",
  ["i64>i32"] = "_mm256_castps_si256(opf_narrow_mask(_mm256_castsi256_pd($1.low), _mm256_castsi256_pd($1.high)))",
  ["i64>bool"] = ("opf_narrow_mask(%s, %s)"):format(format_halves((i64.ne:gsub("%$2", "_mm256_setzero_si256()")))),
  ["f64>bool"] = ("opf_narrow_mask(%s, %s)"):format(format_halves((f64.ne:gsub("%$2", "_mm256_setzero_pd()")))),
  ["f32>f32"] = "$1",
  ["f64>f64"] = "$1",
  ["i64>i64"] = "$1",
}
for from, to_i32 in pairs(TO_I32) do
  for to, from_i32 in pairs(FROM_I32) do
    casts[from .. ">" .. to] = casts[from .. ">" .. to] or from_i32:gsub("%%s", to_i32)
  end
end

---@type Target
return {
  name = "avx2",
  kind = "cpu",
  scalar = require("templates.isa.scalar")("f", true),
  vectors = {
    {
      name = "f64x4",
      lanes = 4,
      types = { f64 = "__m256d", i64 = "__m256i", bool = "__m256d" },
      ops = { f64 = f64, i64 = i64, bool = create_ops(SUFFIXES_64, MASKS) },
      casts = { ["bool>f64"] = "_mm256_and_pd($1, _mm256_set1_pd(1.0))", ["f64>f64"] = "$1", ["i64>i64"] = "$1" },
      mask = "_mm256_castps_pd(opf_lanes(2 * ($1), 2 * ($2)))",
      keep_in_register = "OPF_HOLD($1)",
      pin = "OPF_PIN($1)",
    },
    {
      name = "f32x8",
      lanes = 8,
      -- stylua: ignore
      types = {
        f32 = "__m256", bool = "__m256", i32 = "__m256i", i8 = "__m256i", u8 = "__m256i", f16 = "__m256i",
        f64 = "opf_f64x8", i64 = "opf_i64x8",
      },
      ops = {
        f32 = f32,
        bool = mask32,
        i32 = i32,
        i8 = create_small_type_ops("i8"),
        u8 = create_small_type_ops("u8"),
        f16 = create_small_type_ops("f16"),
        f64 = create_paired_ops("f64", f64, F64_ARITHMETIC),
        i64 = create_paired_ops("i64", i64, I64_ARITHMETIC),
      },
      casts = casts,
      mask = "opf_lanes($1, $2)",
      keep_in_register = "OPF_HOLD($1)",
      pin = "OPF_PIN($1)",
      maths = Primitives.math_function_names,
    },
  },
  registers = 16,
  cache = { l1 = 32 << 10, l2 = 512 << 10 },
  attribute = '__attribute__((target("avx2,fma,f16c")))',
  flags = { "avx2", "fma", "f16c" },
  architecture = "x86_64",
  support = Vector.render_support_header("avx2"),
}
