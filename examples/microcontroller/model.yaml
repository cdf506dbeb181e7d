# What the example runs if it is given no model: the loudness of four bands of a frame of sound.
kernels:
  model:
    inputs:
      frame: f32[64]
    body: |
      phase = reshape(range(0, 64, 1), shape=[64, 1]) * reshape(range(3, 15, 3), shape=[1, 4]) * 0.09817477
      row = reshape(frame, shape=[1, 64])
      level = sqrt((row @ cos(phase)) ^ 2 + (row @ sin(phase)) ^ 2)
    outputs: [level]
