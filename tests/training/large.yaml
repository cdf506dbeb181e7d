# Kernels with Winograd's algorithm, layouts, bands and attention's scan, which take long to compile.
kernels:
  image:
    inputs:
      x: f32[n, 16, 14, 14]
      label: i32[n]
    params:
      wide: f32[24, 16, 3, 3] = normal(0.1)
      scale: f32[24] = 1
      shift: f32[24] = 0
      each: f32[24, 1, 3, 3] = normal(0.3)
      point: f32[19, 24, 1, 1] = normal(0.2)
      head: f32[931, 3] = normal(0.05)
    state:
      mean: f32[24]
      variance: f32[24] = 1
    body: |
      h, mean, variance = batch_norm(conv(x, wide, pads=[1, 1, 1, 1]), scale, shift, mean, variance)
      h = conv(conv(tanh(h), each, pads=[1, 1, 1, 1], strides=[2, 2], group=24), point)
      loss = softmax_cross_entropy(flatten(h) @ head, label)
    outputs: [loss]
    train:
      loss: loss
      optimizer: sgd(lr=0.01, momentum=0.9)
  text:
    inputs:
      x: f32[n, 9, 64]
    consts:
      turn: f32[64, 64]
    params:
      gain: f32[64] = 1
      q: f32[2, 64, 64] = normal(0.1)
      up: f32[64, 700] = normal(0.1)
    body: |
      h = layer_norm(x @ turn, gain)
      for i in 0..1:
        h = h + attention(h @ q[i], h, h, q_num_heads=4, kv_num_heads=4, is_causal=1)
      loss = mse_loss(gelu(h @ up) @ transpose(up), x)
    outputs: [loss]
    train:
      loss: loss
      optimizer: adamw(lr=0.01, eps=1e-2)
