# Two models of an amplifier. Each takes any number of samples a call, and keeps what the next call needs as state.
kernels:
  recurrent:
    inputs:
      x: f32[samples]
    consts:
      w: f32[1, 96, 1]
      r: f32[1, 96, 32]
      b: f32[1, 192]
      mix: f32[32]
    state:
      h: f32[1, 1, 32]
    body: |
      all, h = gru(reshape(x, shape=[samples, 1, 1]), w, r, b, initial_h=h, linear_before_reset=1)
      y = x + reshape(all, shape=[samples, 32]) @ mix
    outputs: [y]

  dilated:
    inputs:
      x: f32[samples]
    consts:
      spread: f32[16, 1]
      w: f32[8, 16, 16, 3]
      b: f32[8, 16]
      mix: f32[16]
    state:
      past: f32[1, 16, 510]  # the last 2, 4, ... 256 inputs of the eight layers, end to end
    body: |
      h = unsqueeze(spread * x, axes=[0])
      for i in 0..7:
        reach = 2 * 2 ^ i
        seen = concat(slice(past, starts=[reach - 2], ends=[2 * reach - 2], axes=[2]), h, axis=2)
        past = slice_set(past, slice(seen, starts=[samples], ends=[samples + reach], axes=[2]), starts=[reach - 2], axes=[2])
        h = h + tanh(conv(seen, w[i], b[i], dilations=[2 ^ i]))
      y = mix @ h[0]
    outputs: [y]
