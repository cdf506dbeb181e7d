kernels:
  resnet:
    inputs:
      image: f32[50, 1, 28, 28]
      label: i32[50]
    params:
      stem: f32[16, 1, 3, 3] = normal(0.1)
      stem_scale: f32[16] = 1
      stem_shift: f32[16] = 0
      widen: f32[32, 16, 3, 3] = normal(0.04)
      widen_scale: f32[32] = 1
      widen_shift: f32[32] = 0
      a1: f32[32, 32, 3, 3] = normal(0.03)
      a1_scale: f32[32] = 1
      a1_shift: f32[32] = 0
      a2: f32[32, 32, 3, 3] = normal(0.03)
      a2_scale: f32[32] = 0.5
      a2_shift: f32[32] = 0
      deepen: f32[64, 32, 3, 3] = normal(0.03)
      deepen_scale: f32[64] = 1
      deepen_shift: f32[64] = 0
      b1: f32[64, 64, 3, 3] = normal(0.02)
      b1_scale: f32[64] = 1
      b1_shift: f32[64] = 0
      b2: f32[64, 64, 3, 3] = normal(0.02)
      b2_scale: f32[64] = 0.5
      b2_shift: f32[64] = 0
      head: f32[3136, 10] = normal(0.005)
      head_bias: f32[10] = 0
    state:
      stem_mean: f32[16]
      stem_var: f32[16] = 1
      widen_mean: f32[32]
      widen_var: f32[32] = 1
      a1_mean: f32[32]
      a1_var: f32[32] = 1
      a2_mean: f32[32]
      a2_var: f32[32] = 1
      deepen_mean: f32[64]
      deepen_var: f32[64] = 1
      b1_mean: f32[64]
      b1_var: f32[64] = 1
      b2_mean: f32[64]
      b2_var: f32[64] = 1
    body: |
      x, stem_mean, stem_var = normed_conv(image, stem, stem_scale, stem_shift, stem_mean, stem_var)
      x = max_pool(relu(x), kernel_shape=[2, 2], strides=[2, 2])

      x, widen_mean, widen_var = normed_conv(x, widen, widen_scale, widen_shift, widen_mean, widen_var)
      x = relu(x)
      h, a1_mean, a1_var = normed_conv(x, a1, a1_scale, a1_shift, a1_mean, a1_var)
      h, a2_mean, a2_var = normed_conv(relu(h), a2, a2_scale, a2_shift, a2_mean, a2_var)
      x = max_pool(relu(x + h), kernel_shape=[2, 2], strides=[2, 2])

      x, deepen_mean, deepen_var = normed_conv(x, deepen, deepen_scale, deepen_shift, deepen_mean, deepen_var)
      x = relu(x)
      h, b1_mean, b1_var = normed_conv(x, b1, b1_scale, b1_shift, b1_mean, b1_var)
      h, b2_mean, b2_var = normed_conv(relu(h), b2, b2_scale, b2_shift, b2_mean, b2_var)

      logits = dense(dropout(flatten(relu(x + h)), ratio=0.3), head, head_bias)
      loss = softmax_cross_entropy(logits, label)
    outputs: [logits, loss]
    train:
      loss: loss
      optimizer: adamw(weight_decay=0.05)
      clip_norm: 2.0

ops:
  normed_conv:
    inputs:
      x: T[N, C, H, W]
      w: T[M, C, 3, 3]
      scale: T[M]
      shift: T[M]
      mean: T[M]
      var: T[M]
    outputs:
      y: T[N, M, H, W]
      new_mean: T[M]
      new_var: T[M]
    body: y, new_mean, new_var = batch_norm(conv(x, w, pads=[1, 1, 1, 1]), scale, shift, mean, var)
