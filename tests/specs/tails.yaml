# Light kernels whose loops end in a part of a vector, of a tile or of a block, whatever sizes are drawn.
kernels:
  tail_of_a_map:
    sizes: [n]
    inputs:
      x: f32[2 * n + 37]
      seven: f32[15]
      six: f32[6]
      four: f32[12]
      eights: f32[4 * n * (n + 1)]
    body: |
      y = 2 * x
      z = 3 * seven
      u = 5 * six
      v = 7 * four
      w = 9 * eights
      total = reduce_sum(x + 1)
    outputs: [y, z, u, v, w, total]
  tail_of_a_gather:
    sizes: [n]
    inputs:
      x: f32[23]
      index: i32[2 * n + 17]
      rows: f32[n + 2, 23]
      places: i32[n + 2, 19]
    body: |
      y = exp(gather_elements(x, index))
      z = exp(gather_elements(rows, places, axis=1))
    outputs: [y, z]
  tail_of_a_block:
    sizes: [n]
    inputs:
      x: f32[2 * n + 9001]
      rows: f32[2 * n + 601, 11]
      left: f32[3, 2 * n + 601]
    body: |
      product = left @ rows
      whole = reduce_sum(x * x)
      columns = reduce_sum(rows * rows, axes=[0])
    outputs: [whole, columns, product]
  tail_of_a_product:
    sizes: [n]
    inputs:
      x: f32[2 * n + 17, 5]
      w: f32[5, 19]
      wide: f32[5, 56]
      uneven: f32[38, 5]
    body: |
      y = x @ w
      z = x @ wide
      u = uneven @ w
    outputs: [y, z, u]
  # A tail that two threads both took would be added twice.
  tail_of_a_share:
    inputs:
      x: f32[]
    state:
      total: f32[140003]
    body: |
      total = total + x
      y = 2 * x
    outputs: [y]
  tail_of_a_square:
    sizes: [n, m]
    inputs:
      x: f32[2 * n + 9, 2 * m + 11]
    body: y = transpose(x)
    outputs: [y]
  tail_of_pairs:
    sizes: [m]
    inputs:
      x: f32[1, 4, 2, 2 * m + 9]
      three: f32[1, 4, 2, 11]
      five: f32[1, 4, 2, 13]
    body: |
      y = depth_to_space(x, blocksize=2)
      z = depth_to_space(three, blocksize=2)
      u = depth_to_space(five, blocksize=2)
    outputs: [y, z, u]
  tail_of_a_border:
    sizes: [m]
    inputs:
      x: f32[1, 1, 2 * m + 9]
    body: |
      y = pad(x, pads=[0, 0, 3, 0, 0, 2])
      z = max_pool(x, kernel_shape=[3], strides=[2], pads=[1, 1])
    outputs: [y, z]
  # The limit ends the outer loop over terms before its last block.
  limited_rows:
    inputs:
      x: f32[a, h, k, n]
      weight: f32[a, h, k]
      length: i32[a]
    body: y[b, j] += weight[b, s, t] * x[b, s, t, j] if below(s, length[b]) else 0
    outputs: [y]
