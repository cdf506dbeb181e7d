kernels:
  # Its weights' gradients are fused with their updates, in tiles that do not divide them.
  layers:
    inputs:
      x: f32[n, 37]
      label: i32[n]
    params:
      w1: f32[37, 19] = normal(0.2)
      b1: f32[19] = 0
      w2: f32[19, 3] = normal(0.2)
    body: loss = softmax_cross_entropy(dropout(tanh(dense(x, w1, b1)), ratio=0.25) @ w2, label)
    outputs: [loss]
    train:
      loss: loss
      optimizer: adam(lr=0.01, eps=1e-3)
  # Clipping, state, a table that gradients are scattered into, and a scan.
  sequence:
    inputs:
      token: i32[3, n]
    params:
      table: f32[3, 4] = normal(1)
      w: f32[1, 4, 4] = normal(0.5)
      r: f32[1, 4, 4] = normal(0.5)
    state:
      last: f32[1, n, 4]
    body: |
      y, last = rnn(embedding(table, token), w, r, initial_h=last)
      loss = reduce_sum(y * y)
    outputs: [loss]
    train:
      loss: loss
      optimizer: sgd(lr=0.1, momentum=0.9, weight_decay=0.1)
      clip_norm: 0.5
      no_decay: [table]
  # Two types of float, params that have no gradient, and an optimizer that keeps a gradient as it is.
  mixed:
    inputs:
      x: f32[n, 3]
    params:
      narrow: f32[3] = 2
      whole: i32[2] = 7
      wide: f64[3] = 3
      idle: f32[2] = 5
    body: loss = reduce_sum(x * narrow * narrow * wide)
    outputs: [loss]
    train:
      loss: loss
      optimizer: delayed(lr=0.125)

ops:
  delayed:
    inputs: [param, grad, step]
    outputs: [y]
    state: [previous]
    attributes: {lr: 1}
    body: |
      y = param - cast(lr, to=type_of(param)) * previous
      previous = grad
