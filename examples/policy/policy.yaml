# A walking policy, from 48 sensor readings to 12 joint targets, and how each target moves with each reading.
kernels:
  policy:
    inputs:
      sensors: f32[48]
    consts:
      w1: f32[48, 512]
      b1: f32[512]
      w2: f32[512, 256]
      b2: f32[256]
      w3: f32[256, 128]
      b3: f32[128]
      w4: f32[128, 12]
      b4: f32[12]
    body: |
      h = swish(dense(sensors, w1, b1))
      h = swish(dense(h, w2, b2))
      h = swish(dense(h, w3, b3))
      action = tanh(dense(h, w4, b4))
      gain = jacobian(action, sensors)
    outputs: [action, gain]
