# Gradients as values, differentiated again.
ops:
  half_declared:
    inputs:
      x: T[N]
      w: T[N]
    formula: y[n] = x[n] ^ 3 * w[n]
    derivatives:
      x: dy[n] * 3 * x[n] ^ 2 * w[n]
  noisy_walk:
    inputs:
      x: T[S, N]
    body: |
      level = full([N], 0, T)
      scan value in x, t in S:
        level = tanh(level + dropout(value, 0.5, training_mode=1) / (t + 1))
        yield y = level

kernels:
  policy_jacobian:
    inputs:
      x: f32[a, 5]
      u: f32[5, n]
      v: f32[n, 3]
    # Unscaled, the softmax saturates, and float32 loses 1 - y: PyTorch then misses the bound on a quarter of the draws.
    body: y = jacobian(softmax(0.2 * (tanh(x @ u) @ v)), x)
    outputs: [y]
    grad: [x, u, v]
  jacobian_through_time:
    inputs:
      x: f32[h, 1, 2]
      w: f32[1, 9, 2]
      r: f32[1, 9, 3]
    body: |
      _, last = gru(x, 0.5 * w, 0.5 * r)
      y = jacobian(last, r)
    outputs: [y]
    grad: [x]
  jacobian_of_a_gather:
    inputs:
      x: f32[7, b]
      i: i32[h]
    body: y = jacobian(scatter_elements(x, expand(unsqueeze(i, [1]), [1, b]), sin(gather(x, i))), x)
    outputs: [y]
    grad: [x]
  hessian_product:
    inputs:
      x: f32[a, 2, h + 2, 6]
      scale: f32[6]
      direction: f32[a, 2, h + 2, 6]
    body: |
      hidden = layer_norm(x, scale, epsilon=0.1)
      energy = reduce_sum(gelu(attention(hidden, x, swish(x))), keepdims=0)
      y = grad(reduce_sum(grad(energy, x) * direction, keepdims=0), x)
    outputs: [y]
    grad: [direction]
  penalty_on_a_declared_derivative:
    inputs:
      x: f32[n]
      w: f32[n]
    body: y = reduce_sum(grad(reduce_sum(half_declared(x, w) + half_declared(x, x), keepdims=0), x) ^ 2)
    outputs: [y]
    grad: [x, w]
  penalty_through_layers:
    inputs:
      x: f32[a, 2, h, 4]
      w: f32[2, 3, 2, 2]
      scale: f32[3]
    body: |
      hidden = instance_norm(conv_transpose(x, w, strides=[2, 2]), scale, scale, epsilon=0.1)
      critic = reduce_sum(elu(resize(cumsum(hidden, axis=3), sizes=[5], axes=[3], mode="linear")), keepdims=0)
      y = reduce_sum_square(grad(critic, x))
    outputs: [y]
    grad: [x, w, scale]
  random_in_a_scan:
    inputs:
      x: f32[h, n]
    body: y = noisy_walk(x)
    outputs: [y]
    grad: [x]
