kernels:
  tiled:
    inputs:
      x: f32[2, 32, 15, 15]
    params:
      w: f32[32, 32, 3, 3]
    body: y = conv(x, w, pads=[1, 1, 1, 1])
    outputs: [y]
    grad: [x, w]
  rectified:
    inputs:
      x: f32[2, 32, 15, 15]
    consts:
      w: f32[32, 32, 3, 3]
    params:
      b: f32[32]
    body: y = relu(conv(x, w, b, pads=[1, 1, 1, 1]))
    outputs: [y]
    grad: [b]
  causal:
    inputs:
      x: f32[1, 64, 256]
    consts:
      w: f32[64, 64, 3]
    body: y = conv(x, w, pads=[2, 0])
    outputs: [y]
  deep:
    inputs:
      x: f32[1, 32, 32, 256]
    consts:
      w: f32[32, 256, 3, 3]
    body: y = conv(x, w, layout="NHWC")
    outputs: [y]
