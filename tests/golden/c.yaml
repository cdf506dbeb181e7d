# Integers, state and training, in portable C.
kernels:
  classifier:
    inputs:
      tokens: i32[5, 3]
      label: i32[5]
    params:
      table: f32[10, 6] = normal(0.5)
      w: f32[6, 5] = normal(0.4)
      b: f32[5] = 0
    state:
      seen: f32[]
    body: |
      h = tanh(reduce_mean(gather(table, tokens), axes=[1], keepdims=0))
      logits = dense(h, w, b)
      loss = softmax_cross_entropy(logits, label)
      best = argmax(logits, axis=1)
      seen = seen + loss
    outputs: [logits, loss, best]
    grad: {of: [loss], wrt: [table, w]}
    train:
      loss: loss
      optimizer: adam(lr=1e-2)
