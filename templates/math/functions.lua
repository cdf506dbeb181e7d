-- The float32 math functions, written once on the primitives that every target has.
-- polynomials.sollya fits the coefficients, and `make accuracy` measures the errors.
local Expr = require("gen.ir.expr")
local List = require("gen.support.list")

local MathFunctions = {}

local function bind_primitive(name)
  return function(...)
    return Expr.apply(name, ...)
  end
end

local fma, abs, floor, copysign =
  bind_primitive("fma"), bind_primitive("abs"), bind_primitive("floor"), bind_primitive("copysign")
local max, min, nearest = bind_primitive("larger"), bind_primitive("smaller"), bind_primitive("nearest")
local lt, eq, ne, logical_and, logical_or =
  bind_primitive("lt"), bind_primitive("eq"), bind_primitive("ne"), bind_primitive("both"), bind_primitive("either")
local bits, from_bits = bind_primitive("bits"), bind_primitive("from_bits")
local shift_left, shift_right = bind_primitive("shift_left"), bind_primitive("shift_right")
local round, xor = bind_primitive("round"), bind_primitive("bitwise_xor")
local select = Expr.select

local INF, NAN = math.huge, 0 / 0
local MANTISSA_BITS, EXPONENT_BIAS = 23, 127
local SQRT_HALF_BITS = 0x3f3504f3
-- The first part has few bits, so that its product with an exponent is exact.
local LN2_HIGH = 0.693359375
local LN2_LOW = math.log(2) - LN2_HIGH
-- Adding this to a float rounds it to an integer, which is then in the low bits of the mantissa.
local ROUNDING_BIAS, ROUNDING_BIAS_BITS = 1.5 * 2.0 ^ 23, 0x4b400000

-- stylua: ignore start
local EXP = { 1, 0.99999970, 0.49999151, 0.16667652, 4.1897833e-2, 8.2892999e-3 }
local EXPM1 = { 0.49999991, 0.16666521, 4.1668963e-2, 8.3686700e-3, 1.3782465e-3 }
local LOG = { -0.49999991, 0.33333951, -0.25001794, 0.19962054, -0.16569692, 0.14917444, -0.14312856, 8.7426059e-2 }
local PRECISE_LOG = { 0.40000153, 0.28547096, 0.23419403 }
local ERF_SMALL = { 1.12837912, -0.37612325, 0.11280175, -2.6711227e-2, 4.9174838e-3, -5.6312163e-4 }
local ERF_LARGE = { 0.62976956, -0.41548863, 4.3659168e-3, 5.0594226e-2, -3.1872001e-3, -6.2086913e-3, 1.8349957e-3, -1.5809314e-4 }
local APPROXIMATE_ERF = { 1, -0.14104728, -6.9631887e-2, -2.0824398e-3, 6.5759370e-3, 2.0052457e-4, -5.2073600e-4, 9.1115552e-5, -5.0515818e-6 }
local SIN = { -0.16666658, 8.3330348e-3, -1.9807382e-4, 2.6009484e-6 }
local TAN = { 0.33333105, 0.13340160, 5.3297959e-2, 2.4835858e-2, 2.4681706e-3, 9.7712409e-3 }
local ASIN = { 0.16666752, 7.4953102e-2, 4.5469020e-2, 2.4185503e-2, 4.2157013e-2 }
local ATAN = { -0.33333153, 0.19993769, -0.14211023, 0.10665880, -7.5519517e-2, 4.3208759e-2, -1.6366003e-2, 2.9202034e-3 }
-- stylua: ignore end

-- Pi as a sum of three floats. Range reduction with it is accurate up to ANGLE_LIMIT; larger angles fall back to libm.
local PI_PARTS, ANGLE_LIMIT = { 3.1415927410125732, -8.7422776573475858e-8, -3.4302490200117637e-15 }, 2.0 ^ 15

local function evaluate_polynomial(x, coefficients)
  local sum = coefficients[#coefficients]
  for degree = #coefficients - 1, 1, -1 do
    sum = fma(sum, x, coefficients[degree])
  end
  return sum
end

local function scale_coefficients(coefficients, factor, argument_scale)
  return List.map(coefficients, function(coefficient, index)
    return coefficient * factor * argument_scale ^ (index - 1)
  end)
end

-- x = n ln 2 + r. The lowest bits of the first result are n + bias, and n is at most `max_exponent`.
local function split_exponent(x, bias, max_exponent)
  local rounded = bits(fma(x, 1 / math.log(2), ROUNDING_BIAS + bias))
  rounded = max_exponent and min(rounded, ROUNDING_BIAS_BITS + bias + max_exponent) or rounded
  local n = from_bits(rounded) - (ROUNDING_BIAS + bias)
  return rounded, fma(n, -LN2_LOW, fma(n, -LN2_HIGH, x))
end

local function power_of_two(biased)
  return from_bits(shift_left(biased, MANTISSA_BITS))
end

local function expm1_reduced(r)
  return fma(r * r, evaluate_polynomial(r, EXPM1), r)
end

-- Scaling in two steps covers both denormal results and overflow to infinity.
local function compute_exp(x, approximate_reduced)
  local biased, r = split_exponent(max(-104, x), 2 * EXPONENT_BIAS, 128)
  local half = shift_right(biased, 1)
  return approximate_reduced(r) * power_of_two(half) * power_of_two(biased - half)
end

local function multiply_by_sign(x, value)
  return from_bits(xor(bits(value), xor(bits(x), bits(abs(x)))))
end

-- x = 2^exponent * mantissa, with the mantissa between sqrt(1/2) and sqrt(2).
local function split_logarithm(x)
  local is_denormal = lt(x, 2.0 ^ -126)
  local pattern = bits(select(is_denormal, x * 2.0 ^ 24, x))
  local exponent = shift_right(pattern - SQRT_HALF_BITS, MANTISSA_BITS)
  return Expr.cast(exponent, "f32") - select(is_denormal, 24.0, 0.0),
    from_bits(pattern - shift_left(exponent, MANTISSA_BITS))
end

local function handle_log_special_cases(x, result)
  return select(lt(0, x), select(eq(x, INF), x, result), select(eq(x, 0), -INF, NAN))
end

local function compute_log(x, correction)
  local exponent, mantissa = split_logarithm(x)
  local f = mantissa - 1
  local small =
    fma(f * f, evaluate_polynomial(f, LOG), correction and fma(exponent, LN2_LOW, correction) or exponent * LN2_LOW)
  return handle_log_special_cases(x, fma(exponent, LN2_HIGH, small + f))
end

local function two_product(a, b)
  local product = a * b
  return product, fma(a, b, -product)
end

-- Requires |a| >= |b|, or a == 0.
local function fast_two_sum(a, b)
  local sum = a + b
  return sum, b - (sum - a)
end

-- The logarithm to about 35 bits, as a sum of two floats. It needs a fused multiply-add.
local function compute_extended_log(x)
  local exponent, mantissa = split_logarithm(x)
  local divisor = mantissa + 1
  local reciprocal = 1 / divisor
  local s = (mantissa - 1) * reciprocal
  local s_low = fma(-s, mantissa - (divisor - 1), fma(-s, divisor, mantissa - 1)) * reciprocal
  local square, square_low = two_product(s, s)
  local cube, cube_low = two_product(square, s)
  local two_thirds = string.unpack("f", string.pack("f", 2 / 3))
  local cubic, cubic_low = two_product(cube, two_thirds)
  local low = fma(cube, fma(square, evaluate_polynomial(square, PRECISE_LOG), 2 / 3 - two_thirds), cubic_low)
  low = fma(fma(square_low, s, cube_low), two_thirds, fma(s_low, fma(square, 2, 2), low))
  local series, series_low = fast_two_sum(s + s, cubic)
  local high, high_low = fast_two_sum(exponent * LN2_HIGH, series)
  return fast_two_sum(high, fma(exponent, LN2_LOW, low + series_low + high_low))
end

local function evaluate_odd_series(x, coefficients)
  local square = x * x
  return fma(x * square, evaluate_polynomial(square, coefficients), x)
end

local function subtract_pi_multiple(x, count)
  for _, part in ipairs(PI_PARTS) do
    x = fma(count, -part, x)
  end
  return x
end

-- Clamped to [-1, 1]: the polynomial's error could exceed that range, for which `asin` and `acos` return NaN.
local function sin_reduced(angle)
  return min(1, max(-1, evaluate_odd_series(angle, SIN)))
end

local function parity_to_sign_bit(count)
  return shift_left(count, 31)
end

local function add_libm_fallback(name, x, result)
  return Expr.apply("mend_" .. name, select(lt(abs(x), ANGLE_LIMIT), result, NAN), x)
end

-- Returns whether |x| < 0.5, and an angle: asin |x| if so, and otherwise the angle for which asin |x| = pi / 2 - 2
-- angle.
local function asin_reduced(x)
  local is_small = lt(abs(x), 0.5)
  local square = select(is_small, x * x, fma(abs(x), -0.5, 0.5))
  local root = select(is_small, abs(x), Expr.apply("sqrt", square))
  return is_small, fma(root * square, evaluate_polynomial(square, ASIN), root)
end

---@param x Expr
---@return Expr
function MathFunctions.sin(x)
  local pi_multiple = nearest(abs(x) * (1 / math.pi))
  local sine = sin_reduced(subtract_pi_multiple(abs(x), Expr.cast(pi_multiple, "f32")))
  return add_libm_fallback(
    "sin",
    x,
    from_bits(xor(bits(sine), xor(parity_to_sign_bit(pi_multiple), xor(bits(x), bits(abs(x))))))
  )
end

---@param x Expr
---@return Expr
function MathFunctions.cos(x)
  local pi_multiple = nearest(fma(abs(x), 1 / math.pi, 0.5))
  local sine = sin_reduced(subtract_pi_multiple(abs(x), Expr.cast(pi_multiple, "f32") - 0.5))
  return add_libm_fallback(
    "cos",
    x,
    select(lt(abs(x), 2.0 ^ -12), 1, from_bits(xor(bits(sine), parity_to_sign_bit(pi_multiple))))
  )
end

---@param x Expr
---@return Expr
function MathFunctions.tan(x)
  local quadrant = round(abs(x) * (2 / math.pi))
  local reduced_tangent = evaluate_odd_series(subtract_pi_multiple(abs(x), 0.5 * quadrant), TAN)
  local tangent = select(lt(parity_to_sign_bit(nearest(quadrant)), 0), -1 / reduced_tangent, reduced_tangent)
  return add_libm_fallback("tan", x, multiply_by_sign(x, tangent))
end

---@param x Expr
---@return Expr
function MathFunctions.asin(x)
  local is_small, angle = asin_reduced(x)
  return copysign(select(is_small, angle, fma(angle, -2, math.pi / 2)), x)
end

---@param x Expr
---@return Expr
function MathFunctions.acos(x)
  local is_small, angle = asin_reduced(x)
  local signed = copysign(angle, x)
  return select(is_small, math.pi / 2 - signed, fma(signed, 2, select(lt(x, 0), math.pi, 0.0)))
end

---@param x Expr
---@return Expr
function MathFunctions.atan(x)
  local angle = evaluate_odd_series(min(1, abs(x)) / max(1, abs(x)), ATAN)
  return copysign(select(lt(1, abs(x)), math.pi / 2 - angle, angle), x)
end

---With a fused multiply-add it is exact, as long as the quotient is a small integer.
---@param x Expr
---@param y Expr
---@return Expr
function MathFunctions.fmod(x, y)
  local quotient = floor(abs(x) / abs(y))
  local remainder = fma(-quotient, abs(y), abs(x))
  local result = copysign(select(lt(remainder, 0), remainder + abs(y), remainder), x)
  return Expr.apply("mend_fmod", select(lt(quotient, 2.0 ^ 23), result, NAN), x, y)
end

---@param x Expr
---@return Expr
function MathFunctions.expm1(x)
  local biased, r = split_exponent(min(89, max(-20, x)), EXPONENT_BIAS - 1)
  local half_scale = power_of_two(biased)
  return select(lt(abs(x), 2.0 ^ -25), x, 2 * fma(expm1_reduced(r), half_scale, half_scale - 0.5))
end

---@param x Expr
---@return Expr
function MathFunctions.exp(x)
  return compute_exp(x, function(r)
    return evaluate_polynomial(r, EXP)
  end)
end

---`exp` for `x` <= 0. One scaling step suffices: 2^-32 is folded into the coefficients, so denormal results are
---covered.
---@param x Expr Must be <= 0.
---@return Expr
function MathFunctions.decay(x)
  local biased, r = split_exponent(max(-104, x), EXPONENT_BIAS + 32)
  return evaluate_polynomial(r, scale_coefficients(EXP, 2.0 ^ -32, 1)) * power_of_two(biased)
end

---@param x Expr
---@return Expr
function MathFunctions.log(x)
  return compute_log(x)
end

---@param x Expr
---@return Expr
function MathFunctions.log1p(x)
  local sum = x + 1
  return select(eq(sum, 1), x, compute_log(sum, (x - (sum - 1)) / sum))
end

---@param x Expr
---@return Expr
function MathFunctions.tanh(x)
  local magnitude = min(10, abs(x))
  local rounded = fma(magnitude, 2 / math.log(2), ROUNDING_BIAS + EXPONENT_BIAS)
  -- This is half of the `r` of `split_exponent`. A large n barely affects the result, so ln 2 need not be split.
  local r = fma(rounded - (ROUNDING_BIAS + EXPONENT_BIAS), -math.log(2) / 2, magnitude)
  local scale = power_of_two(bits(rounded))
  local expm1 = fma(fma(r * r, evaluate_polynomial(r, scale_coefficients(EXPM1, 2, 2)), r), scale + scale, scale - 1)
  return multiply_by_sign(x, expm1 / (expm1 + 2))
end

---@param x Expr
---@return Expr
function MathFunctions.erf(x)
  local magnitude = min(4, abs(x))
  local root = evaluate_polynomial(magnitude - 1, ERF_LARGE)
  local square = root * root
  local small_result = magnitude * evaluate_polynomial(magnitude * magnitude, ERF_SMALL)
  return copysign(select(lt(magnitude, 1), small_result, fma(-square, square, 1)), x)
end

---The absolute error is at most 5e-7, which is many ulp near zero.
---@param x Expr
---@return Expr
function MathFunctions.rough_erf(x)
  local root = evaluate_polynomial(min(4, abs(x)), APPROXIMATE_ERF)
  local square = root * root
  local fourth = square * square
  return multiply_by_sign(x, 1 - fourth * fourth)
end

---@param x Expr
---@param y Expr
---@return Expr
function MathFunctions.pow(x, y)
  local magnitude = abs(x)
  local high, low = compute_extended_log(magnitude)
  local product, product_low = two_product(y, handle_log_special_cases(magnitude, high))
  local result = compute_exp(min(89, product), function(r)
    return 1 + expm1_reduced(r + select(lt(abs(product), 200), fma(y, low, product_low), 0))
  end)
  local is_integer, is_odd = eq(floor(y), y), ne(2 * floor(0.5 * y), y)
  local signed = select(logical_and(is_integer, is_odd), copysign(result, x), result)
  local is_domain_error = logical_and(logical_and(lt(x, 0), lt(-INF, x)), Expr.apply("invert", is_integer))
  local is_one = logical_or(logical_or(eq(y, 0), eq(x, 1)), logical_and(eq(x, -1), eq(abs(y), INF)))
  return select(is_one, 1, select(is_domain_error, NAN, signed))
end

return MathFunctions
