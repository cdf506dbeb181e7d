# Chains of scatters, which may share one tensor only where nothing still needs an earlier link.
kernels:
  stacked_cache:
    inputs: {x: "f32[1, 3, 16]", at: "i64[1]"}
    state: {cache: "f32[1, 3, 40, 16]"}
    body: |
      y = unsqueeze(x, axes=[2])
      for i in 0..2:
        cache = tensor_scatter(cache, y, abs(at) % 9 + i)
        y = attention(y, cache, cache)
    outputs: [y]

  links_read_later:
    inputs: {x: "f32[n, 24]", u: "f32[n, 5]"}
    state: {s: "f32[n, 24]"}
    body: |
      old = s
      first = slice_set(s, u, starts=[2], axes=[1])
      second = slice_set(first, -u, starts=[4], axes=[1])
      s = slice_set(second, slice(second, starts=[3], ends=[12], axes=[1]), starts=[6], axes=[1])
      y = old * x + first - 2 * s
    outputs: [y]

  links_in_gradients:
    inputs: {x: "f32[n, 24]", u: "f32[n, 5]"}
    body: |
      first = slice_set(x, u, starts=[2], axes=[1])
      z = reduce_sum(first * first, axes=[1])
      second = slice_set(first, u * z, starts=[4], axes=[1])
      y = slice_set(second, -u, starts=[7], axes=[1])
    outputs: [y, z]
    grad: [x, u]
