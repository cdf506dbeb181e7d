kernels:
  draws:
    sizes: [n]
    body: |
      even = random_uniform([n], low=-1, high=3)
      other = random_uniform([n], low=-1, high=3)
      gaussian = random_normal([n], mean=1, scale=2)
      coins = bernoulli(full([n], 0.2))
      classes = multinomial(log(unsqueeze(range(0.0, 5), [0])), sample_size=n)
    outputs: [even, other, gaussian, coins, classes]
  regularised:
    inputs:
      x: f32[n, 1]
    params:
      scale: f32[1] = 1
    state:
      mean: f32[1]
      variance: f32[1] = 1
    body: |
      standard, mean, variance = batch_norm(x, scale, 0 * scale, mean, variance, epsilon=0)
      thinned = dropout(x, ratio=0.25)
      loss = reduce_sum(standard * thinned)
    outputs: [standard, thinned]
    train:
      loss: loss
      optimizer: sgd(lr=0)
  cached:
    sizes: [position]
    inputs:
      key: f32[2, 1, 3]
      slots: i32[2]
    state:
      keys: f32[2, 4, 3]
      values: f32[2, 4, 3]
    body: |
      values = tensor_scatter(values, key, slots)
      keys = slice_set(keys, key, starts=[position], axes=[1])
      y = reduce_sum(keys + values)
    outputs: [y]
