# Together these kernels have every loop family. Every suite runs them, whatever share of the other cases it takes.
kernels:
  family_products:
    inputs:
      x: f32[m + 9, n + 20]
      w: f32[n + 20, 37]
    body: y = softmax(x @ w / 8)
    outputs: [y]
    grad: [x, w]
  family_convolutions:
    inputs:
      x: f32[a, 3, h + 6, 11]
      w: f32[5, 3, 3, 3]
      depthwise: f32[5, 1, 3, 3]
    body: y = max_pool(conv(conv(x, w, pads=[1, 1, 1, 1]), depthwise, group=5), kernel_shape=[2, 2])
    outputs: [y]
    grad: [x, w, depthwise]
  family_winograd:
    inputs:
      x: f32[1, 32, 16, 16]
    consts:
      w: f32[32, 32, 3, 3]
    body: y = conv(x, w, pads=[1, 1, 1, 1])
    outputs: [y]
  family_orders:
    inputs:
      x: f32[m + 17, n + 17]
      indices: i32[k]
    body: |
      flipped = transpose(x)
      sums = cumsum(x, axis=1)
      largest, positions = topk(x, k=3)
      picked = gather(x, indices)
    outputs: [flipped, sums, largest, positions, picked]
    grad: [x]
