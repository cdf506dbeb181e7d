kernels:
  line:
    inputs:
      x: f32[n, 1]
      wanted: f32[n, 1]
    params:
      w: f32[1, 1] = 1
    body: |
      y = x @ w
      loss = reduce_sum((y - wanted) ^ 2, keepdims=false)
    outputs: [y, loss]
    grad: [x]
    train:
      loss: loss
      optimizer: sgd(lr=0.0625, momentum=0.5)
