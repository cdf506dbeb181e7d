# Gradients in the pass of their activations, which keeps slopes in the place of operands.
kernels:
  kept_slopes:
    inputs: {x: "f32[n, 20]", w: "f32[20, 20]"}
    body: |
      y = reduce_sum(swish(gelu(x @ w) @ w) * x, keepdims=0)
      dx = grad(y, x)
    outputs: [y, dx]

  kept_slopes_of_a_jacobian:
    inputs: {x: "f32[20]", w: "f32[20, 20]", v: "f32[20, m]"}
    body: dx = jacobian(gelu_fast(swish(x @ w) @ w) @ v, x)
    outputs: [dx]
