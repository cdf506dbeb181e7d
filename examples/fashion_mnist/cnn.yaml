kernels:
  cnn:
    inputs:
      image: f32[batch, 1, 28, 28]
      label: i32[batch]
    params:
      w1: f32[16, 1, 3, 3] = normal(0.3)
      b1: f32[16] = 0
      w2: f32[32, 16, 3, 3] = normal(0.1)
      b2: f32[32] = 0
      w3: f32[1568, 10] = normal(0.02)
      b3: f32[10] = 0
    body: |
      edges = relu(conv(image, w1, b1, pads=[1, 1, 1, 1]))
      half = max_pool(edges, kernel_shape=[2, 2], strides=[2, 2])
      shapes = relu(conv(half, w2, b2, pads=[1, 1, 1, 1]))
      quarter = max_pool(shapes, kernel_shape=[2, 2], strides=[2, 2])
      logits = dense(flatten(quarter), w3, b3)
      loss = softmax_cross_entropy(logits, label)
    outputs: [logits, loss]
    train:
      loss: loss
      optimizer: adamw(lr=3e-3)
