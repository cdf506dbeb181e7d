-- Edge cases of indices, windows and shapes.
local List = require("gen.support.list")
local KnownAnswers = require("tests.suite.witnesses.builder")

local add_case, make_filled, i32 = KnownAnswers.add, KnownAnswers.filled, KnownAnswers.i32
local nan, inf = 0 / 0, math.huge
local BAD_INDEX = { status = "OPF_BAD_INDEX" }

-- Indices
add_case(
  "y = gather(x, i)",
  { x = { 10, 20, 30 }, i = i32({ -1, -3 }), grad_y = { 1, 1 } },
  { y = { 30, 10 }, grad_x = { 1, 0, 1 } }
)
add_case("y = gather(x, i)", { x = { 10, 20, 30 }, i = i32({ 3 }) }, BAD_INDEX)
add_case("y = gather(x, i)", { x = { 10, 20, 30 }, i = i32({ -4 }) }, BAD_INDEX)
add_case(
  "y = gather(x, i)",
  { x = { 10, 20, 30 }, i = i32({ 2, 0, 2, -1 }), grad_y = { 1, 2, 4, 8 } },
  { y = { 30, 10, 30, 30 }, grad_x = { 2, 0, 13 } }
)
local function add_cross_entropy_case(labels, expected)
  add_case(
    "y = softmax_cross_entropy(x, t)",
    { x = { { 0, 0 }, { 1, 2 } }, t = i32(labels), grad_y = make_filled(1) },
    expected
  )
end
add_cross_entropy_case({ 1, -100 }, { y = { 0.6931472 }, grad_x = { 0.5, -0.5, 0, 0 } })
add_cross_entropy_case({ -100, -100 }, { y = { nan }, grad_x = make_filled(0) })
add_cross_entropy_case({ 0, 2 }, { status = "OPF_BAD_INDEX", grad_x = make_filled(0) })
add_case("y = softmax_cross_entropy(x, t, eps=1e-7)", { x = { { 0, 100 } }, t = { { 1, 0 } } }, { y = { 16.118096 } })

add_case(
  "y = gather_elements(x, i)",
  { x = { 10, 20, 30 }, i = i32({ -1, -3 }), grad_y = { 1, 1 } },
  { y = { 30, 10 }, grad_x = { 1, 0, 1 } }
)
for _, index in ipairs({ 3, -4, 2147483647 }) do
  add_case("y = gather_elements(x, i)", { x = { 10, 20, 30 }, i = i32({ 0, index }) }, BAD_INDEX)
  add_case("y = scatter_elements(x, i, u)", { x = { 10, 20, 30 }, i = i32({ 0, index }), u = { 1, 2 } }, BAD_INDEX)
end
-- Each of these index pairs has a flat offset that is in range.
add_case("y = gather_nd(x, i)", { x = make_filled(0, 2, 3), i = i32({ { 0, 3 } }) }, BAD_INDEX)
add_case("y = scatter_nd(x, i, u)", { x = make_filled(0, 2, 3), i = i32({ { 1, -4 } }), u = { 1 } }, BAD_INDEX)
add_case(
  "y = scatter_nd(x, i, u)",
  { x = make_filled(0, 2, 3), i = i32({ { 2 } }), u = make_filled(1, 1, 3) },
  BAD_INDEX
)
add_case(
  "y = tensor_scatter(x, u, i)",
  { x = make_filled(0, 2, 3, 1), u = make_filled(1, 2, 2, 1), i = i32({ 2, 0 }) },
  BAD_INDEX
)
add_case("y = embedding(x, i)", { x = make_filled(0, 2, 9), i = i32({ 2 }) }, BAD_INDEX)
add_case("y = nll_loss(x, t)", { x = make_filled(0, 1, 2), t = i32({ -1 }) }, BAD_INDEX)
add_case(
  "y = roi_align(x, r, i)",
  { x = make_filled(0, 1, 1, 2, 2), r = { { 0, 0, 1, 1 } }, i = i32({ 1 }) },
  BAD_INDEX
)
add_case("y = roi_align(x, r, i)", {
  x = make_filled(1, 1, 1, 2, 2),
  r = { { nan, 0, 1, 1 }, { -999, 0.5, 1001, 1.5 }, { 1, 1, 0, 0 } },
  i = i32({ 0, 0, 0 }),
}, { y = { nan, 4 / 2000, 0 } })
add_case(
  'y = scatter_elements(x, i, u, reduction="add")',
  { x = { 0, 0 }, i = i32({ 1, 1 }), u = { 3, 4 } },
  { y = { 0, 7 } }
)
add_case(
  "y = scatter_elements(x, i, u)",
  { x = { 0, 0 }, i = i32({ 1, -1 }), u = { 3, 4 }, grad_y = { 1, 1 } },
  { y = { 0, 4 }, grad_x = { 1, 0 }, grad_u = { 0, 1 } }
)
add_case(
  'y = scatter_elements(x, i, u, reduction="max")',
  { x = { 5, 0 }, i = i32({ 0, 0, 1 }), u = { 5, 5, -1 }, grad_y = { 3, 1 } },
  { y = { 5, 0 }, grad_x = { 1, 1 }, grad_u = { 1, 1, 0 } }
)
add_case(
  "y, n = compress(x, c)",
  { x = { 1, 2, 3, 4 }, c = i32({ 0, 1, 1, 0 }), grad_y = { 10, 20, 30, 40 } },
  { y = { 2, 3, 0, 0 }, n = { 2 }, grad_x = { 0, 10, 20, 0 } }
)

-- Slices
local SLICE_INPUTS = { x = { 10, 20, 30, 40 } }
add_case("y = slice(x, starts=[1], ends=[9223372036854775807], steps=[2])", SLICE_INPUTS, { y = { 20, 40 } })
add_case("y = slice(x, starts=[-1], ends=[-9223372036854775808], steps=[-1])", SLICE_INPUTS, { y = { 40, 30, 20, 10 } })
add_case("y = size(slice(x, starts=[-1], ends=[9223372036854775807], steps=[-1]))", SLICE_INPUTS, { y = { 0 } })
add_case("y = slice(x, starts=[-100], ends=[3], steps=[9223372036854775807])", SLICE_INPUTS, { y = { 10 } })
add_case("y = shape(reshape(x, shape=[0, -1]))", { x = make_filled(0, 2, 3) }, { y = { 2, 3 } })
add_case("y = shape(reshape(x, shape=shape(z)))", { x = make_filled(0, 6), z = make_filled(0, 3, 2) }, { y = { 3, 2 } })

-- Top-k and prefix sums, on rows of many vectors. The reference uses the same templates, so it cannot verify these.
local shuffled = List.build(101, function(index)
  return (index - 1) * 37 % 101
end)
local function find_indices(values)
  return List.map(values, function(value)
    return List.index_of(shuffled, value) - 1
  end)
end
local ascending = List.build(101, function(index)
  return index - 1
end)
local top_values = { 100, 99, 98, 97, 96, 95, 94 }
add_case("y, i = topk(x, k=7)", { x = shuffled }, { y = top_values, i = find_indices(top_values) })
add_case("y, i = topk(x, k=101, largest=0)", { x = shuffled }, { y = ascending, i = find_indices(ascending) })
add_case("y = cumsum(x, axis=0, reverse=1, exclusive=1)", { x = make_filled(1, 101), grad_y = make_filled(1) }, {
  y = List.build(101, function(index)
    return 101 - index
  end),
  grad_x = ascending,
})

-- Buffers
add_case("y = reduce_sum(x)\n      p = reduce_prod(x)", { x = make_filled(0, 0) }, { y = { 0 }, p = { 1 } })
add_case("y = gemm(a, b, c, beta=0)", { a = { { 2 } }, b = { { 3 } }, c = { { nan } } }, { y = { 6 } })
add_case(
  "y, mean, variance = batch_norm(x, one, zero, zero, one, training_mode=1, epsilon=0)",
  { x = { { 1 }, { 5 } }, one = { 1 }, zero = { 0 } },
  { y = { -1, 1 }, mean = { 0.3 }, variance = { 1.3 } }
)
add_case(
  "y, mean, variance = batch_norm(x, one, one, one, one, training_mode=1)",
  { x = make_filled(0, 0, 1), one = { 1 } },
  { mean = { 1 }, variance = { 1 } }
)
add_case("y = global_mean_variance_pool(x)", { x = make_filled(0, 1, 1, 0) }, { y = { nan, nan } })
add_case("y = a @ b", { a = make_filled(0, 2, 0), b = make_filled(0, 0, 3) }, { y = make_filled(0) })
add_case("y = reduce_mean(x)", { x = make_filled(0, 0) }, { y = { nan } })
add_case("y = reduce_max(x)", { x = make_filled(0, 0) }, { y = { -inf } })
add_case("a = neg(x)\n      y = relu(identity(reshape(a, shape=[2]))) + a", { x = { 1, -2 } }, { y = { -1, 4 } })

-- Windows
local AVERAGE = "y = avg_pool(x, kernel_shape=[3], strides=[2], pads=[1, 1], ceil_mode=1, count_include_pad=%d)"
add_case(AVERAGE:format(1), { x = { { { 2, 4, 6, 8, 10, 12 } } } }, { y = { 2, 6, 10, 6 } })
add_case(AVERAGE:format(0), { x = { { { 2, 4, 6, 8, 10, 12 } } } }, { y = { 3, 6, 10, 12 } })
add_case(
  "y = max_pool(x, kernel_shape=[2], strides=[2], pads=[1, 1], ceil_mode=1)",
  { x = { { { 1, 2, 3 } } } },
  { y = { 1, 3 } }
)
add_case(
  'y = conv(x, w, auto_pad="SAME_UPPER")',
  { x = { { { 1, 2, 3 } } }, w = { { { 1, 10 } } } },
  { y = { 21, 32, 3 } }
)
add_case(
  'y = conv(x, w, auto_pad="SAME_LOWER")',
  { x = { { { 1, 2, 3 } } }, w = { { { 1, 10 } } } },
  { y = { 10, 21, 32 } }
)

local SIGNAL = { x = { { { 1, 2, 3 } } }, w = { { { 1, 10 } } } }
add_case('y = conv_transpose(x, w, auto_pad="SAME_UPPER")', SIGNAL, { y = { 1, 12, 23 } })
add_case('y = conv_transpose(x, w, auto_pad="SAME_LOWER")', SIGNAL, { y = { 12, 23, 30 } })
add_case("y = conv_transpose(x, w, output_shape=[5])", SIGNAL, { y = { 1, 12, 23, 30, 0 } })
add_case(
  "y = pad(x, pads=[1, 0, 0, 2])\n      s = shape(y)",
  { x = { { 5 } } },
  { y = { 0, 0, 0, 5, 0, 0 }, s = { 2, 3 } }
)
add_case(
  "y = max_pool(pad(x, pads=[1, 1], axes=[2]), kernel_shape=[2], strides=[2])",
  { x = { { { -4, -6 } } } },
  { y = { 0, 0 } }
)
add_case(
  "y, i = max_pool(x, kernel_shape=[2, 2], storage_order=1)",
  { x = { { { { 1, 9 }, { 3, 4 } } } } },
  { y = { 9 }, i = { 2 } }
)

-- Resize
local function add_resize_case(attributes, x, y)
  add_case(("y = resize(x, sizes=[%d], %s)"):format(#y, attributes), { x = x }, { y = y })
end
add_resize_case('mode="nearest"', { 10, 20, 30, 40, 50 }, { 10, 30, 50 })
add_resize_case(
  'coordinate_transformation_mode="asymmetric", nearest_mode="floor"',
  { 10, 20, 30, 40, 50 },
  { 10, 20, 40 }
)
add_resize_case('mode="linear"', { 0, 8 }, { 0, 2, 6, 8 })
add_resize_case('mode="linear", coordinate_transformation_mode="align_corners"', { 0, 8 }, { 0, 8 / 3, 16 / 3, 8 })
add_resize_case('mode="linear", coordinate_transformation_mode="asymmetric"', { 0, 8 }, { 0, 4, 8, 8 })
add_resize_case('mode="linear"', { 0, 8, 40 }, { 8 })
add_case(
  'y = resize(x, scales=[0.6], mode="linear", coordinate_transformation_mode="align_corners")',
  { x = { 1, 2, 3, 4 } },
  { y = { 1, 4 } }
)
add_resize_case('mode="linear", coordinate_transformation_mode="pytorch_half_pixel"', { 0, 8, 40 }, { 0 })
add_resize_case(
  'mode="linear", coordinate_transformation_mode="tf_crop_and_resize", roi=[0.5, 1.5], extrapolation_value=7',
  { 0, 8 },
  { 4, 8, 7 }
)
add_case(
  'y = shape(resize(x, sizes=[3, 3], keep_aspect_ratio_policy="not_larger"))',
  { x = make_filled(0, 4, 6) },
  { y = { 2, 3 } }
)
