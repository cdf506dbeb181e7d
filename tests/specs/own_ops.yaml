ops:
  mish:
    inputs: [x]
    formula: y = x * tanh(softplus(x))
  distance:
    inputs:
      a: T[N, D]
      b: T[M, D]
    outputs:
      y: T[N, M]
    formula: y[n, m] += (a[n, d] - b[m, d]) ^ 2
  block:
    inputs: [x, w, b]
    attributes: {gain: 0.5}
    body: y = x + gain * mish(dense(x, w, b))
  normalise:
    inputs:
      x: T[..., D]
      g: T[D]
    outputs:
      y: T[..., D]
    attributes: {epsilon: 1e-5}
    formula: |
      mean[...] += x[..., d] / D
      variance[...] += (x[..., d] - mean[...]) ^ 2 / D
      y[..., d] = (x[..., d] - mean[...]) / sqrt(variance[...] + epsilon) * g[d]
  summary:
    inputs:
      x: T[N, D]
    outputs:
      top: T[N]
      bottom: T[D]
      product: T[N]
      total: T[]
    formula: |
      top[n] max= x[n, d]
      bottom[d] min= 2 * x[n, d]
      product[n] *= 1 + x[n, d] / 8
      total += x[n, d] ^ 2
  squash:
    inputs: [x, scale]
    formula: y = scale * tanh(x)
    derivatives:
      x: dy * scale * (1 - tanh(x) ^ 2)
  weighted:
    inputs:
      x: T[B, D]
      b: T[D]
    outputs:
      y: T[B]
    formula: y[b] += x[b, d] * b[d]
    derivatives:
      x: dy[b] * b[d]
      b: db[d] += dy[n] * x[n, d]
  shifted:
    inputs: [x, bias]
    body: y = exp(x + bias)
    derivatives:
      bias: dy * y
  slope:
    inputs:
      x: T[N, L]
    outputs:
      y: T[N, L - 1]
    formula: y[n, i] = x[n, i + 1] - x[n, i]
  trace:
    inputs:
      x: T[N, N]
    formula: y += x[i, i]
  smooth:
    inputs:
      x: T[S, D]
      keep: T[D]
    body: |
      level = 0 * keep
      scan value in x:
        level = keep * level + tanh(value)
        yield y = level
    outputs: [y, level]

kernels:
  own_block:
    inputs:
      x: f32[n, m]
      w: f32[m, m]
      bias: f32[m]
    body: y = block(x, w / sqrt(m), bias, gain=2)
    outputs: [y]
    grad: [x, w, bias]
  own_distance:
    inputs:
      p: f32[n, k]
      q: f32[m, k]
    body: y = distance(p, q)
    outputs: [y]
    grad: [p, q]
  own_norm:
    inputs:
      x: f32[a, n, m + 3]
      g: f32[m + 3]
    body: y = normalise(x, g)
    outputs: [y]
    grad: [x, g]
  own_reducers:
    inputs:
      x: f32[n, m]
    body: top, bottom, product, total = summary(x)
    outputs: [top, bottom, product, total]
    grad: [x]
  own_derivatives:
    inputs:
      x: f32[n, m]
      s: f32[m]
    body: |
      y = weighted(squash(x, s), s)
      z = shifted(x, s)
    outputs: [y, z]
    grad: [x, s]
  own_indices:
    inputs:
      x: f32[n, n]
      wide: f32[a, m + 1]
    body: |
      y = trace(x)
      z = slope(wide)
    outputs: [y, z]
    grad: [x, wide]
  own_scan:
    inputs:
      x: f32[h, m]
      keep: f32[m]
    body: y, last = smooth(x, sigmoid(keep))
    outputs: [y, last]
    grad: [x, keep]
