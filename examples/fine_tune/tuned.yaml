# Teaches the digit classifier mnist-8, of the ONNX Model Zoo, to tell clothes apart. Its first layer stays as it is.
models:
  digits:
    file: mnist8.onnx
    outputs: [Pooling160_Output_0]  # the nodes after this fix the batch at 1
    params:
      filters: Parameter87
      filter_bias: Parameter88
      w: Parameter193
      b: Parameter194

kernels:
  tuned:
    inputs:
      image: f32[batch, 1, 28, 28]
      label: i32[batch]
    body: |
      logits = flatten(digits(image)) @ reshape(w, shape=[256, 10]) + b
      loss = softmax_cross_entropy(logits, label)
    outputs: [logits, loss]
    train:
      loss: loss
      optimizer: adam(lr=3e-3)
