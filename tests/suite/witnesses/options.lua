-- Options that the ONNX cases in Debian lack, or test only with uniform weights. The values agree with ONNX Runtime.
local KnownAnswers = require("tests.suite.witnesses.builder")

local ROW, GRID = { { 10, 14, 11, 19, 13, 17, 12 } }, { { 10, 14, 11, 19 }, { 13, 17, 12, 15 } }

local function add_resize_case(x, options, y)
  KnownAnswers.add(("y = resize(x, %s)"):format(options), { x = x }, { y = y })
end

local LINEAR = 'mode="linear", coordinate_transformation_mode='
add_resize_case(ROW, "scales=[1, 0.625], " .. LINEAR .. '"half_pixel_symmetric"', { 12.4, 12.6, 14.2, 15 })
add_resize_case(ROW, "sizes=[1, 1], " .. LINEAR .. '"pytorch_half_pixel"', { 10 })
add_resize_case(ROW, "sizes=[1, 1], roi=[0, 0.25, 1, 0.875], " .. LINEAR .. '"tf_crop_and_resize"', { 16.75 })
add_resize_case(ROW, 'sizes=[1, 3], mode="linear", antialias=1, exclude_outside=1', { 11.928572, 15.294118, 14.357142 })
add_resize_case(ROW, 'sizes=[1, 3], mode="cubic", antialias=1, exclude_outside=1', { 11.796397, 15.371083, 14.457276 })
add_resize_case(
  ROW,
  'sizes=[1, 9], mode="linear", antialias=1',
  { 10, 12.666667, 12.666667, 12.777778, 19, 14.333333, 15.222222, 15.333333, 12 }
)
add_resize_case(GRID, 'sizes=[1, 3], mode="linear", keep_aspect_ratio_policy="not_larger"', { 13.5, 14.25 })
add_resize_case(GRID, 'sizes=[3, 3], mode="linear", keep_aspect_ratio_policy="not_smaller"', {
  { 10, 12, 13.5, 11.5, 15, 19 },
  { 11.5, 13.5, 14.833333, 12.166667, 14.25, 17 },
  { 13, 15, 16.166666, 12.833333, 13.5, 15 },
})

-- Resize of opset 10.
KnownAnswers.add('y = _onnx_resize(x, scales=[1, 0.625], mode="nearest")', { x = ROW }, { y = { 10, 11, 13, 17 } })
KnownAnswers.add(
  'y = _onnx_resize(x, scales=[1, 1.5], mode="nearest")',
  { x = ROW },
  { y = { 10, 10, 14, 11, 11, 19, 13, 13, 17, 12 } }
)
KnownAnswers.add(
  'y = _onnx_resize(x, scales=[1, 1.5], mode="linear")',
  { x = ROW },
  { y = { 10, 12.666667, 13, 11, 16.333334, 17, 13, 15.666666, 15.333332, 12 } }
)

local function make_column(a, b, c)
  return { { { { a }, { b }, { c } } } }
end

local function make_operands(mask)
  return { q = make_column(1, 2, 0.5), k = make_column(0.5, -1, 1), v = make_column(10, 20, 40), mask = mask }
end

for _, case in ipairs({
  { "left_window_size=0", { 27.999868, 39.640278, 40 } },
  { "right_window_size=0", { 10, 10.474259, 25.688782 } },
  { "left_window_size=1, right_window_size=1", { 11.824255, 31.774105, 34.62117 } },
  { "softcap=0.5", { 24.797459, 24.328609, 24.893204 } },
}) do
  KnownAnswers.add(("y = attention(q, k, v, %s)"):format(case[1]), make_operands(), { y = case[2] })
end

for stage, scores in ipairs({
  { 0.5, -1, 1, 1, -2, 2, 0.25, -0.5, 0.5 },
  { 0.38079709, -0.48201379, 0.48201379, 0.48201379, -0.49966466, 0.49966466, 0.2310586, -0.38079709, 0.38079709 },
  { 1.3807971, 1.5179862, 3.4820137, 1.4820138, 1.5003353, 3.4996648, 1.2310586, 1.6192029, 3.3807971 },
  { 0.096869603, 0.11111378, 0.79201657, 0.10483137, 0.10676975, 0.78839886, 0.090441622, 0.13333288, 0.77622551 },
}) do
  KnownAnswers.add(
    ("y, _, _, scores = attention(q, k, v, mask, softcap=0.5, qk_matmul_output_mode=%d)"):format(stage - 1),
    make_operands({ { 1, 2, 3 }, { 1, 2, 3 }, { 1, 2, 3 } }),
    { y = { 34.871635, 34.719662, 34.620094 }, scores = scores }
  )
end

KnownAnswers.add("y = lstm(x, w, r, initial_c=c, p=p)", {
  x = { { { 1 } }, { { 0.5 } } },
  w = { { { 0.5 }, { -0.25 }, { 1 }, { 0.75 } } },
  r = { { { 0.25 }, { 0.5 }, { -1 }, { 2 } } },
  c = { { { 2 } } },
  p = { { 0.5, -0.25, -0.75 } },
}, { y = { 0.30912685, 0.33220768 } })
