kernels:
  classifier:
    inputs:
      image: f32[batch, 784]
      label: i32[batch]
    params:
      w1: f32[784, 128] = normal(0.04)
      b1: f32[128] = 0
      w2: f32[128, 10] = normal(0.1)
      b2: f32[10] = 0
    body: loss = softmax_cross_entropy(dense(tanh(dense(image, w1, b1)), w2, b2), label)
    outputs: [loss]
    train:
      loss: loss
      optimizer: sgd(lr=0.03, momentum=0.9)
      clip_norm: 1.0
