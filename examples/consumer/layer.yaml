kernels:
  layer:
    inputs:
      x: f32[batch, 2]
      w: f32[2, 1]
    body: y = relu(x @ w)
    outputs: [y]
