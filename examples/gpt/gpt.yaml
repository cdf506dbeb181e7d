# A GPT over bytes: 4 layers of width 128, with 4 heads and a context of 64.
kernels:
  gpt:
    inputs:
      token: i32[batch, 64]
      next: i32[batch, 64]
    params: &weights
      tokens: f32[256, 128] = normal(0.02)
      places: f32[64, 128] = normal(0.02)
      norms: f32[9, 128] = 1
      qkv: f32[4, 128, 384] = normal(0.02)
      out: f32[4, 128, 128] = normal(0.01)
      up: f32[4, 128, 512] = normal(0.02)
      down: f32[4, 512, 128] = normal(0.01)
      head: f32[128, 256] = normal(0.02)
    body: |
      h = embedding(tokens, token) + places
      for i in 0..3:
        q, k, v = split(layer_norm(h, norms[2 * i]) @ qkv[i], axis=2, num_outputs=3)
        h = h + attention(q, k, v, q_num_heads=4, kv_num_heads=4, is_causal=1) @ out[i]
        h = h + gelu(layer_norm(h, norms[2 * i + 1]) @ up[i]) @ down[i]
      logits = layer_norm(h, norms[8]) @ head
      loss = softmax_cross_entropy(reshape(logits, shape=[-1, 256]), reshape(next, shape=[-1]))
    outputs: [loss]
    train:
      loss: loss
      optimizer: adamw(lr=1e-3, weight_decay=0.1)
      clip_norm: 1.0
      no_decay: [norms]

  # The same network, for the one token at `pos`. It keeps the keys and values of those before it.
  decoder:
    sizes: [pos]
    inputs:
      token: i32[1, 1]
    params: *weights
    state:
      keys: f32[4, 1, 64, 128]
      values: f32[4, 1, 64, 128]
    body: |
      h = embedding(tokens, token) + places[pos]
      for i in 0..3:
        q, k, v = split(layer_norm(h, norms[2 * i]) @ qkv[i], axis=2, num_outputs=3)
        keys = slice_set(keys, unsqueeze(k, axes=[0]), starts=[i, pos], axes=[0, 2])
        values = slice_set(values, unsqueeze(v, axes=[0]), starts=[i, pos], axes=[0, 2])
        h = h + attention(q, keys[i], values[i], q_num_heads=4, kv_num_heads=4, is_causal=1, offset=pos) @ out[i]
        h = h + gelu(layer_norm(h, norms[2 * i + 1]) @ up[i]) @ down[i]
      log_prob = log_softmax(layer_norm(h, norms[8]) @ head)
    outputs: [log_prob]
