# Known sizes with tails: a packed convolution, a pool, a product and a row pass, in vectors.
kernels:
  vision:
    inputs:
      x: f32[1, 2, 4, 6]
    consts:
      filters: f32[9, 2, 3, 3]
      w: f32[54, 11]
    body: |
      h = max_pool(relu(conv(x, filters, pads=[1, 1, 1, 1])), kernel_shape=[2, 2], strides=[2, 2])
      y = softmax(0.05 * (flatten(h) @ w))
    outputs: [y]
