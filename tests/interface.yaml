kernels:
  net:
    inputs:
      x: f32[batch, 3]
      label: i32[batch]
    consts:
      scale: f32[3]
    params:
      w: f32[3, 2] = normal(0.5)
      b: f32[2] = 0.25
    state:
      calls: i64[] = 5
    body: |
      logits = dense(x * (2 * scale), w, b)
      loss = softmax_cross_entropy(logits, label)
      calls = calls + 1
    outputs: [logits, loss]
    grad: [x, w]
    train:
      loss: loss
      optimizer: sgd(lr=0.5, momentum=0.9)
  starts:
    params:
      gaussian: f32[40000] = normal(2)
      even: f32[40000] = uniform(3)
      untouched: f32[1]
    body: y = reduce_sum(gaussian * even) + untouched
    outputs: [y]
  windowed:
    inputs:
      x: f32[1, 1, length]
    body: y = max_pool(x, kernel_shape=[4])
    outputs: [y]
  double:
    inputs:
      float: f32[]
      lr: f32[]
      é: f32[]
      y0: f32[]
    body: class = float + 10 * lr + 100 * é + 1000 * y0
    outputs: [class]
