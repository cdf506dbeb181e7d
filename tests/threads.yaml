kernels:
  team:
    inputs:
      x: f32[batch, 16, 40, 40]
      label: i32[batch]
    params:
      filters: f32[32, 16, 3, 3] = normal(0.1)
      weights: f32[12800, 16] = normal(0.01)
    body: |
      h = max_pool(relu(conv(x, filters, pads=[1, 1, 1, 1])), kernel_shape=[2, 2], strides=[2, 2])
      loss = softmax_cross_entropy(flatten(h) @ weights, label)
    outputs: [loss]
    train:
      loss: loss
      optimizer: sgd(lr=0.01)
