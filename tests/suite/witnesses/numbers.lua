-- Edge cases of arithmetic and its gradients.
local List = require("gen.support.list")
local KnownAnswers = require("tests.suite.witnesses.builder")

local add_case, add_elementwise_case, make_filled, i32 =
  KnownAnswers.add, KnownAnswers.elementwise, KnownAnswers.filled, KnownAnswers.i32
local nan, inf = 0 / 0, math.huge

-- NaN and infinity
add_elementwise_case("y = max(a, b)", { a = { nan, 2, -3 }, b = { 5, nan, -4 } }, { y = { nan, nan, -3 } })
add_elementwise_case("y = relu(x)", { x = { nan, -2, 7 } }, { y = { nan, 0, 7 } })
add_elementwise_case(
  "y = exp(x)",
  { x = { nan, -inf, inf, 89, -104.5, 1, -100 } },
  { y = { nan, 0, inf, inf, 0, 2.7182818, 3.7835059e-44 } }
)
add_elementwise_case(
  "y = log(x)",
  { x = { nan, -1, 0, inf, 1, 2 ^ -140, 10 } },
  { y = { nan, nan, -inf, inf, 0, -97.040605, 2.3025851 } }
)
add_elementwise_case(
  "y = erf(x)",
  { x = { nan, -inf, 0.5, -2, 1e-20 } },
  { y = { nan, -1, 0.52049988, -0.99532227, 1.1283792e-20 } }
)
add_case(
  "y, i = max_pool(x, kernel_shape=[2], strides=[2])",
  { x = { { { 3, nan, -7, -5, -inf, -inf } } } },
  { y = { nan, -5, -inf }, i = { 1, 3, 4 } }
)
for index = 1, 11 do
  local x = List.build(11, math.floor)
  x[index] = nan
  add_case("y = reduce_max(x)\n      i = argmax(x)", { x = x }, { y = { nan }, i = { index - 1 } })
end

add_elementwise_case("y = clip(x, min=0, max=6)", { x = { nan, -2, 7 } }, { y = { nan, 0, 6 } })
add_elementwise_case("y = clip(x, max=6)", { x = { -5, 9 } }, { y = { -5, 6 } })
add_elementwise_case("y = clip(x, min=2, max=1)", { x = { 0, 9 } }, { y = { 1, 1 } })
add_elementwise_case("y = relu6(x) + hard_sigmoid(x)", { x = { nan, -inf, inf } }, { y = { nan, 0, 7 } })
add_elementwise_case("y = sign(x)", { x = { nan, -inf, 0 } }, { y = { nan, -1, 0 } })
add_elementwise_case("y = is_nan(x)", { x = { nan, inf, 0 } }, { y = { 1, 0, 0 } })
add_case("y, i = topk(x, k=2)", { x = { 4, nan, 9, inf } }, { y = { nan, inf }, i = { 1, 3 } })
add_case("y, i = topk(x, k=3, largest=0)", { x = { nan, 4, -inf, 9 } }, { y = { -inf, 4, 9 }, i = { 2, 1, 3 } })
add_case("y = cumsum(x, axis=0, exclusive=1)", { x = { 1, inf, 2, -inf, 3 } }, { y = { 0, 1, inf, inf, nan } })

add_elementwise_case("y = a // b", { a = { -0.25, 0.25, -7, 7 }, b = { 0.5, -0.5, 2, 2 } }, { y = { -1, -1, -4, 3 } })
add_elementwise_case(
  "y = grad(reduce_sum(erf(x), keepdims=0), x)",
  { x = { 0.5, -1 }, grad_y = { 3, 1 } },
  { y = { 0.87878258, 0.4151075 }, grad_x = { -2.6363477, 0.83021499 } }
)

-- Tails
add_case(
  "y = x % 7",
  { x = i32({ 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20 }) },
  { y = { 3, 4, 5, 6, 0, 1, 2, 3, 4, 5, 6 } }
)
add_case("y = reduce_max(x)", { x = { -2, -3, -4, -5, -6, -7, -8, -9, -10, -11, -12 } }, { y = { -2 } })
add_case("y = softmax(x)", { x = make_filled(0, 11) }, { y = make_filled(1 / 11) })

-- Softmax
add_case("y = softmax(x)", { x = make_filled(-inf, 3) }, { y = make_filled(nan) })
local function prepend_sixteen(value, ...)
  return List.concat(
    List.build(16, function()
      return value
    end),
    { ... }
  )
end
add_case(
  "y = softmax(x)",
  { x = prepend_sixteen(-inf, -70000, -70001) },
  { y = prepend_sixteen(0, 0.7310586, 0.2689414) }
)
add_case("y = log_softmax(x)", { x = { 300, 0 } }, { y = { 0, -300 } })

add_case("y = log_softmax(x)", { x = { 20, 0 } }, { y = { -2.0611536e-9, -20 } })
add_case("y = reduce_log_sum_exp(x, axes=[1])", { x = { { 300, 300 }, { -inf, -inf } } }, { y = { 300.693147, -inf } })
add_case("y = attention(q, k, v, mask > 0)", {
  q = { { { { 1, 1 } } } },
  k = make_filled(1, 1, 1, 3, 2),
  v = { { { { 1, 2 }, { 3, 4 }, { 5, 6 } } } },
  mask = make_filled(0, 1, 3),
  grad_y = make_filled(1),
}, { y = { 0, 0 }, grad_q = make_filled(0), grad_k = make_filled(0), grad_v = make_filled(0) })
add_case(
  "y = attention(q, k, v, is_causal=1, offset=1)",
  { q = { { { { 0 } } } }, k = { { { { 1 }, { 2 }, { nan } } } }, v = { { { { 10 }, { 20 }, { nan } } } } },
  { y = { 15 } }
)

-- Range
add_elementwise_case(
  "y = sin(x)",
  { x = { 50000, 2 ^ 30, inf, 1 } },
  { y = { -0.9998402, -0.6173264, nan, 0.84147098 } }
)
add_elementwise_case("y = acos(cos(x))", { x = { 0, 2 ^ 30 } }, { y = { 0, 0.66533959 } })
add_elementwise_case("y = elu(x) + expm1(x)", { x = { -1e-9, -inf, 100 } }, { y = { -2e-9, -2, inf } })
add_elementwise_case("y = sinh(x) / cosh(x)", { x = { -89, 1e-30, 30 } }, { y = { -1, 1e-30, 1 } })
add_elementwise_case("y = asinh(x) + acosh(abs(x))", { x = { 1e30, 0.5 } }, { y = { 139.54140, nan } })
add_elementwise_case(
  "y = 1 / mod(a, b)",
  { a = { -4, 4, -0.0, 0 }, b = { 2, -2, 3, -3 } },
  { y = { inf, -inf, inf, -inf } }
)
-- In float16, the type of the scale, 100.52 is 100.5, which rounds to even.
add_elementwise_case('y = quantize_linear(x, cast(1, to="f16"))', { x = { 100.52, 101.48 } }, { y = { 100, 102 } })
add_elementwise_case(
  "y = fmod(a, b)",
  { a = { 2 ^ 100, -5, 1, inf }, b = { 3, inf, 0, 2 } },
  { y = { 1, -5, nan, nan } }
)
add_elementwise_case(
  'y = cast(cast(x, to="f16"), to="f32")',
  { x = { 1.5, 2049, 2051, 65519, -65520, 2 ^ -25, 1.5 * 2 ^ -25, nan, 0.1 } },
  { y = { 1.5, 2048, 2052, 65504, -inf, 0, 2 ^ -24, nan, 0.0999755859375 } }
)
add_elementwise_case('y = cast(x, to="f16")', { x = { 1.5 } }, { y = { 15872 } })
add_elementwise_case("y = tanh(x)", { x = { -60, 60, 1e-10 } }, { y = { -1, 1, 1e-10 } })
add_elementwise_case(
  'y = gelu(x, approximate="tanh")',
  { x = { -14, 14, 1e20 }, grad_y = { 1, 1, 1 } },
  { y = { 0, 14, 1e20 }, grad_x = { 0, 1, 1 } }
)
add_elementwise_case(
  "y = gelu(x)",
  { x = { 1, -1, 0 }, grad_y = { 1, 1, 1 } },
  { y = { 0.84134475, -0.15865525, 0 }, grad_x = { 1.0833155, -0.08331547, 0.5 } }
)
add_elementwise_case("y = softplus(x)", { x = { -30, 120, 0 } }, { y = { 9.357623e-14, 120, 0.69314718 } })
add_elementwise_case(
  "y = sigmoid(x)",
  { x = { -120, 120, 0 }, grad_y = { 1, 1, 1 } },
  { y = { 0, 1, 0.5 }, grad_x = { 0, 0, 0.25 } }
)

-- Long sums
add_case("y = reduce_sum(x)", { x = make_filled(1, 20000000) }, { y = { 20000000 } })
add_case("y = reduce_sum(x)", { x = make_filled(0.1, 4000000) }, { y = { 400000.006 } })
add_case("y = reduce_mean(x, axes=[0])", { x = make_filled(0.1, 2000000, 9) }, { y = make_filled(0.1) })
add_case(
  "y = a @ b",
  { a = make_filled(0.1, 2, 1000000), b = make_filled(1, 1000000, 9) },
  { y = make_filled(100000.0015) }
)
add_case("y = reduce_sum(x)", { x = make_filled(inf, 100000) }, { y = { inf } })

add_case("y = cumsum(x, axis=0)[-1]", { x = make_filled(0.1, 4000000) }, { y = { 400000.006 } })
add_case("y = cumsum(x, axis=0)[-1]", { x = make_filled(0.1, 1000000, 8) }, { y = make_filled(100000.0015) })
add_case("y = reduce_l2(x)", { x = make_filled(1, 25000000) }, { y = { 5000 } })
add_case(
  "y = a + b",
  { a = make_filled(0, 4000000, 1), b = { 0 }, grad_y = make_filled(0.1) },
  { y = make_filled(0), grad_b = { 400000.006 } }
)
add_case(
  "y = layer_norm(x, scale)",
  { x = { 30000, 30001, 30002 }, scale = make_filled(1, 3) },
  { y = { -1.2247357, 0, 1.2247357 } }
)
add_case("y = layer_norm(x, scale)", { x = make_filled(777.7, 5), scale = make_filled(1, 5) }, { y = make_filled(0) })
add_case(
  "y = instance_norm(x, one, zero)",
  { x = make_filled(777.7, 2, 1, 999), one = { 1 }, zero = { 0 } },
  { y = make_filled(0) }
)
add_case("y = global_mean_variance_pool(x)", { x = { { { 30000, 30001, 30002 } } } }, { y = { 30001, 2 / 3 } })

-- Integers
for _, case in ipairs({
  { "a // b", { -2147483648, -4, -4 } },
  { "a % b", { 0, 1, -1 } },
  { "mod(a, b, fmod=1)", { 0, -1, 1 } },
}) do
  local body, y = table.unpack(case)
  add_elementwise_case("y = " .. body, { a = i32({ -2147483648, -7, 7 }), b = i32({ -1, 2, -2 }) }, { y = y })
  add_case("y = " .. body, { a = i32({ 5, 5 }), b = i32({ 1, 0 }) }, { status = "OPF_DIVISION_BY_ZERO" })
end
add_elementwise_case("y = round(x)", { x = { 0.5, 2.5, -3.5, 0.49999997, 8388609 } }, { y = { 0, 2, -4, 0, 8388609 } })
add_elementwise_case("y = x + round(2.5) + round(-3.5) + -7 % 2", { x = { 0 } }, { y = { -1 } })
add_elementwise_case(
  'y = cast(x, to="u8") - cast(x, to="i8")',
  { x = { 300, -300, nan, 3.9 } },
  { y = { 128, 128, 0, 0 } }
)
add_elementwise_case(
  "y = a / b",
  { a = i32({ -2147483648, -7, 7 }), b = i32({ -1, 2, -2 }) },
  { y = { -2147483648, -3, -3 } }
)
add_case("y = a / b", { a = i32({ 5, 5 }), b = i32({ 1, 0 }) }, { status = "OPF_DIVISION_BY_ZERO" })
add_elementwise_case(
  'y = cast(x, to="i32")',
  { x = { -2.9, 2.9, nan, 3e9, -inf } },
  { y = { -2, 2, 0, 2147483647, -2147483648 } }
)
add_elementwise_case('y = cast(x, to="bool")', { x = { 0.25, nan, 0 } }, { y = { 1, 1, 0 } })

-- Ties, and other gradients
add_case("y = reduce_max(x)", { x = { 7, 7, 1 }, grad_y = make_filled(1) }, { y = { 7 }, grad_x = { 0.5, 0.5, 0 } })
add_case(
  "y = max_pool(x, kernel_shape=[3])",
  { x = { { { 7, 7, 1 } } }, grad_y = make_filled(1) },
  { y = { 7 }, grad_x = { 1, 0, 0 } }
)
add_elementwise_case(
  "y = relu(x)",
  { x = { -1, 1, 0 }, grad_y = { inf, 2, 1 } },
  { y = { 0, 1, 0 }, grad_x = { 0, 2, 0 } }
)
add_elementwise_case(
  "y = leaky_relu(x, alpha=0.25, beta=2)",
  { x = { -1, 1, 0 }, grad_y = { 1, 1, 1 } },
  { y = { -0.25, 2, 0 }, grad_x = { 0.25, 2, 0.25 } }
)
add_elementwise_case("y = max(x, 0) + 10 * abs(x)", { x = { 0 }, grad_y = { 1 } }, { y = { 0 }, grad_x = { 0.5 } })
add_elementwise_case(
  "y = where(x > 0, sqrt(x), 0)",
  { x = { 0, 9, 4 }, grad_y = { 1, 1, 1 } },
  { y = { 0, 3, 2 }, grad_x = { nan, 1 / 6, 0.25 } }
)
add_elementwise_case(
  "y = a ^ b",
  { a = { 0, 0, -3 }, b = { 0, 2, 2 }, grad_y = { 1, 1, 1 } },
  { y = { 1, 0, 9 }, grad_a = { 0, 0, -6 }, grad_b = { 0, 0, nan } }
)
add_elementwise_case(
  "y = a ^ b",
  { a = { -2, -8, 0, -1, nan, 2, -inf }, b = { 3, 0.5, -1, inf, 0, 128, 3 } },
  { y = { -8, nan, inf, 1, 1, inf, -inf } }
)
add_elementwise_case("y = x * stop_gradient(x)", { x = { 3 }, grad_y = { 1 } }, { y = { 9 }, grad_x = { 3 } })
add_case("y = reduce_prod(x)", { x = { 2, 0, 5 }, grad_y = make_filled(1) }, { y = { 0 }, grad_x = { 0, 10, 0 } })
add_case(
  "y = reduce_sum(a * b)",
  { a = { { 1 }, { 2 } }, b = { 10, 20, 30 }, grad_y = make_filled(1) },
  { y = { 180 }, grad_a = { 60, 60 }, grad_b = { 3, 3, 3 } }
)
add_elementwise_case("y = x * x + x", { x = { 3 }, grad_y = { 1 } }, { y = { 12 }, grad_x = { 7 } })

add_case(
  "y, i = max_pool(relu(x), kernel_shape=[2], strides=[2])",
  { x = { { { -2, -1, 1, 3, 4, 4 } } }, grad_y = make_filled(1) },
  { y = { 0, 3, 4 }, i = { 0, 3, 4 }, grad_x = { 0, 0, 0, 1, 1, 0 } }
)
add_case("y = max_pool(relu(x, beta=-1), kernel_shape=[2])", { x = { { { 1, 3 } } } }, { y = { -1 } })

local tied_maxima = { 0, 0, 0, 9, 0, 0, 0, 0, 9, 0, 0, 0 }
add_case("y = argmax(x)\n      i = argmax(x, select_last_index=1)", { x = tied_maxima }, { y = { 3 }, i = { 8 } })
add_case("y = hardmax(x)", { x = { 1, 7, 7 } }, { y = { 0, 1, 0 } })
add_case("y, i = topk(x, k=2)", { x = { 5, 5, 5, 5, 1 } }, { y = { 5, 5 }, i = { 0, 1 } })
add_case(
  "y = global_max_pool(x)",
  { x = { { { 7, 7, 1 } } }, grad_y = make_filled(1) },
  { y = { 7 }, grad_x = { 1, 0, 0 } }
)
add_elementwise_case(
  "y = clip(x, min=0, max=6) + 10 * relu6(x)",
  { x = { 0, 6 }, grad_y = { 1, 1 } },
  { y = { 0, 66 }, grad_x = { 1, 1 } }
)
add_case("y = reduce_l2(x)", { x = { 0, 0 }, grad_y = make_filled(1) }, { y = { 0 }, grad_x = { 0, 0 } })
add_case(
  "y = reduce_l2(x - reduce_mean(x))",
  { x = { 3, 3 }, grad_y = make_filled(1) },
  { y = { 0 }, grad_x = { 0, 0 } }
)
add_case("y = lp_norm(x)", { x = { 0, 0 }, grad_y = make_filled(1) }, { y = { 0, 0 }, grad_x = { 0, 0 } })
add_elementwise_case("y = sqrt(x)", { x = { 0 }, grad_y = { 1 } }, { y = { 0 }, grad_x = { inf } })

-- Gradients of gradients
add_case("y = jacobian(x * reduce_sum(x), x)", { x = { 1, 2 } }, { y = { 4, 1, 2, 5 } })
add_case("y = jacobian(cumsum(x, axis=1), x)", { x = { { 1, 2 } } }, { y = { 1, 0, 1, 1 } })
add_case("y = jacobian(grad(reduce_prod(x), x), x)", { x = { 2, 4, 8 } }, { y = { 0, 8, 4, 8, 0, 2, 4, 2, 0 } })
add_case(
  "y = grad(reduce_log_sum_exp(x, keepdims=0), x)",
  { x = { 0, 0 }, grad_y = { 1, 0 } },
  { y = { 0.5, 0.5 }, grad_x = { 0.25, -0.25 } }
)

-- Constants
add_elementwise_case("y = x * 1e-12", { x = { 1 } }, { y = { 1e-12 } })
add_elementwise_case("y = x + 16777215 - 16777214", { x = { 0 } }, { y = { 1 } })
