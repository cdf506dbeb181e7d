# The periodic activation of neural vocoders, with a frequency to learn for each channel.
ops:
  snake:
    inputs: [x, alpha]
    formula: y = x + sin(alpha * x) ^ 2 / alpha

kernels:
  activation:
    inputs:
      x: f32[batch, channels, time]
      alpha: f32[channels, 1]
    body: y = snake(x, alpha)
    outputs: [y]
    grad: [x, alpha]
