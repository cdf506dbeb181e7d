# bench.mk puts each function in the place of `exp(x)`.
kernels:
  subject:
    inputs:
      x: f32[n]
      other: f32[n]
    body: y = exp(x)
    outputs: [y]
