# The golden beside this is in version 1 of the format, with repeated inputs and results in runs. Never record it again.
kernels:
  k:
    inputs:
      x: f32[n, m]
    params:
      w: f32[m]
    body: |
      y = x * w
      loss = reduce_mean(y * y, keepdims=0)
      positive = y > 0
    outputs: [y, loss, positive]
    grad: [x]
    train:
      loss: loss
      optimizer: sgd(lr=0.1)
