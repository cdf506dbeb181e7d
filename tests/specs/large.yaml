# Large enough to run in bands, with heights that do and do not divide the rows.
kernels:
  banded_rows:
    inputs:
      x: f32[40 * n + 131, m + 100]
      scale: f32[m + 100]
    body: |
      y = softmax(layer_norm(x, scale, scale)) + log_softmax(x)
      best = argmax(x, axis=1)
      sums = cumsum(x, axis=1)
    outputs: [y, best, sums]
    grad: [x, scale]
  banded_channels:
    inputs:
      x: f32[a + 1, 24, h + 20, 30]
      scale: f32[24]
    body: |
      standard = batch_norm(x, scale, scale, scale, scale, training_mode=1)
      y = pad(group_norm(standard, scale, scale, num_groups=3), pads=[1, 2, 2, 1], axes=[2, 3], mode="reflect")
    outputs: [y]
    grad: [x, scale]
  banded_attention:
    inputs:
      q: f32[a + 1, 4, n + 200, 24]
      k: f32[a + 1, 2, n + 200, 24]
    body: y = attention(q, k, tanh(k), is_causal=1)
    outputs: [y]
    grad: [q, k]
