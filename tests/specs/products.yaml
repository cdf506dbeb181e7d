# Large enough for the rewrites of products. tests/generator/rewrite_spec.lua checks that each takes the one in its name.
kernels:
  winograd_padded:
    inputs:
      x: f32[a, 32, h + 9, 14]
    params:
      filters: f32[27, 32, 3, 3]
      bias: f32[27]
    body: y = tanh(0.1 * conv(x, filters, bias, pads=[1, 1, 1, 1]))
    outputs: [y]
    grad: [x, filters, bias]
  winograd_five_taps:
    inputs:
      x: f32[2, 13, w + 9, 24]
    consts:
      filters: f32[5, 3, 24, 32]
    body: y = conv(x, filters, pads=[0, 2, 1, 0], layout="NHWC", filter_layout="HWIO", flip=1)
    outputs: [y]
    grad: [x]
  winograd_strided:
    inputs:
      x: f32[1, 31, 32, 64]
    consts:
      filters: f32[96, 64, 3, 3]
    body: y = conv(x, filters, strides=[2, 2], pads=[1, 1, 1, 1], layout="NHWC")
    outputs: [y]
  winograd_one_axis:
    inputs:
      x: f32[a, 128, n + 60]
    consts:
      filters: f32[128, 64, 3]
    body: y = conv(x, filters, group=2) + 1
    outputs: [y]
    grad: [x]
  sliding_depthwise:
    inputs:
      x: f32[a, h + 4, 11, 19]
    params:
      filters: f32[19, 1, 3, 3]
      wide: f32[19, 1, 5, 5]
    body: |
      first = depthwise_conv(x, filters, pads=[1, 1, 1, 1], layout="NHWC")
      y = depthwise_conv(first, wide, pads=[2, 1, 2, 2], strides=[2, 2], layout="NHWC")
    outputs: [y]
    grad: [x, filters, wide]
  integer_dense:
    inputs:
      x: u8[n, 37]
      image: i8[1, 9, h + 2, 6]
    consts:
      weights: i8[37, 21]
      scales: f32[21]
      filters: u8[16, 9, 2, 2]
      zero: i8[]
    body: |
      y = dequantize_linear(x, 0.5, 3) @ dequantize_linear(weights, scales)
      z = conv(dequantize_linear(image, 0.25, zero), dequantize_linear(filters, 2.0), pads=[1, 0, 0, 1])
    outputs: [y, z]
  partial_sums:
    inputs:
      x: f32[530, 1003]
    body: |
      columns = reduce_sum(x, axes=[0])
      largest = reduce_max(x)
      total = reduce_sum(square(reshape(x, shape=[-1])))
    outputs: [columns, largest, total]
