kernels:
  adam_mlp:
    inputs:
      x: f32[n, 37]
      label: i32[n]
    params:
      w1: f32[37, 24] = normal(0.2)
      b1: f32[24] = 0
      w2: f32[24, 10] = uniform(0.3)
      b2: f32[10] = 0
    body: |
      hidden = tanh(dense(x, w1, b1))
      logits = hidden @ w2 + b2
      loss = softmax_cross_entropy(logits, label)
    outputs: [logits, loss]
    grad: {of: [loss], wrt: [x, w1]}
    train:
      loss: loss
      optimizer: adam(lr=0.01, betas=(0.8, 0.99), eps=1e-3)
  tied_weights:
    inputs:
      x: f32[n, 17]
    params:
      w: f32[17, 17] = normal(0.3)
      layers: f32[3, 17, 17] = normal(0.3)
    body: |
      y = tanh(x @ w) @ transpose(w)
      for i in 0..2:
        y = y + tanh(y @ layers[i])
      loss = mse_loss(y, x) + 0.01 * reduce_sum(reshape(w, shape=[-1]) ^ 2)
    outputs: [loss]
    train:
      loss: loss
      optimizer: adamw(lr=0.05, eps=1e-3, weight_decay=0.1)
      clip_norm: 0.5
      no_decay: [layers]
  streaming:
    inputs:
      x: f32[a, 9]
    consts:
      w: f32[9, 9]
      gain: f32[9]
    params:
      u: f32[9, 9] = normal(0.3)
    state:
      memory: f32[a, 9]
      previous: f32[a, 9]
    body: |
      y = tanh(x @ (w * sigmoid(gain)) + memory @ u) + previous * gain
      previous = memory
      memory = y
      loss = reduce_mean(y * y)
    outputs: [y, loss]
    grad: [x, u, w]
    train:
      loss: loss
      optimizer: sgd(lr=0.5, momentum=0.9, nesterov=true, weight_decay=0.01)
  shared_values:
    inputs:
      x: f32[n, m]
      unused: f32[m]
    body: |
      negated = -x
      view = reshape(negated, shape=[m, n])
      y = relu(reshape(view, shape=[n, m])) + negated
      same = y
      copy = x
      square = x * x + x
    outputs: [y, same, copy, view, square]
    grad: [x, unused]
  gradient_penalty:
    inputs:
      x: f32[a, 2, 7, 7]
      w: f32[5, 2, 3, 3]
    body: |
      score = reduce_sum(softmax(tanh(conv(x, w / 4, strides=[2, 2])), axis=1) ^ 2, keepdims=0)
      penalty = reduce_sum(grad(score, x) ^ 2, keepdims=0)
    outputs: [penalty]
    grad: [x, w]
  long_products:
    inputs:
      x: f32[5 * n, 700]
      w: f32[700, 9 * m]
      turned: f32[9 * m, 700]
    body: y = relu(x @ w) + x @ transpose(turned)
    outputs: [y]
    grad: [x, w, turned]
  long_sums:
    inputs:
      x: f32[300 * n, m]
    body: |
      columns = reduce_sum(x, axes=[0])
      whole = reduce_mean(x * x)
      gram = transpose(x) @ x
    outputs: [columns, whole, gram]
  empty_axes:
    inputs:
      x: f32[n, a - 1]
      w: f32[a - 1, m]
    body: |
      y = x @ w
      z = softmax(x) + reduce_sum(x, axes=[1])
    outputs: [y, z]
    grad: [x, w]
  parts_in_place:
    inputs:
      x: f32[a, 9, h, 6]
      filters: f32[9, 9, 1, 1]
      wide: f32[8, 27, 3, 3]
    body: |
      first = tanh(conv(x, filters))
      joined = concat(first, exp(0.1 * x), first * x, axis=1)
      y = conv(joined, wide, pads=[1, 1, 1, 1])
      z = pad(sin(first), pads=[0, 1, 2, 0, 0, 0, 1, 3], constant_value=2)
    outputs: [y, z]
    grad: [x, filters, wide]
  large_const_stream:
    inputs:
      x: f32[600000]
    consts:
      c: f32[600000]
    body: y = tanh(x * c)
    outputs: [y]
  doubled_rows:
    sizes: [h, m]
    inputs:
      x: f32[a, 2 * h, 2 * m]
    body: |
      image = unsqueeze(x, [1])
      pooled = max_pool(image, kernel_shape=[2, 2], strides=[2, 2]) + avg_pool(image, kernel_shape=[2, 2], strides=[2, 2])
      y = depth_to_space(concat(pooled, -pooled, 2 * pooled, pooled * pooled, axis=1), blocksize=2)
    outputs: [y]
    grad: [x]
  run_time_attributes:
    sizes: [a, b]
    inputs:
      x: f32[1, 2, 5, 6]
      w: f32[2, 3, 4, 4]
      boxes: f32[3, 4]
    body: |
      y = conv_transpose(x, w, strides=[2, 2], dilations=[a + 1, 1])
      z = roi_align(x, boxes, full([3], 0, "i32"), output_height=2, sampling_ratio=b)
    outputs: [y, z]
  fused_constants:
    inputs:
      x: f32[n, 24]
      image: f32[1, 32, 14, 14]
    consts:
      halves: f16[24, 40]
      left: f32[19, 24]
      right: i8[21, 24]
      filters: f16[27, 32, 3, 3]
    body: |
      y = x @ cast(halves, to="f32")
      joined = gemm(x, concat(2 * left, dequantize_linear(right, 0.2), axis=0), trans_b=1)
      z = conv(image, cast(filters, to="f32"), pads=[1, 1, 1, 1])
    outputs: [y, joined, z]
  strided_convolution_of_any_length:
    inputs:
      x: f32[1, 1, 40 * n + 256]
    consts:
      w: f32[258, 1, 256]
    body: y = relu(slice(conv(x, w, strides=[128]), starts=[0], ends=[129], axes=[1]))
    outputs: [y]
  many_draws:
    inputs:
      x: f32[a, 70 * n + 1]
      draws: f32[a, m + 40]
    body: y = sample_cdf(round(4 * x), round(9 * draws))
    outputs: [y]
