-- Equivalent mutants, which change no result: maps each mutant label to the reason.
local EQUAL_AT_ZERO = "both branches are equal at zero"
local BOTH_BRANCHES_ACCURATE = "either branch is accurate between the two thresholds"

return {
  ["asinh: is_far = abs(x) > 1010000000.0  # there the square may overflow"] = BOTH_BRANCHES_ACCURATE,
  ["sinh: is_far = abs(x) > 21  # there exp(x) may overflow before the result does"] = BOTH_BRANCHES_ACCURATE,
  ['dropout: mask = full(D, 2, "bool")'] = "2 is true too",
  ["lp_norm: y = input * (0 if norm == 0 else 1 / (2 if norm == 0 else norm))"] = "that quotient is not used",
  ["_rnn_step: new_h = _activate(drive + gemm(h, first, trans_b=2), f...)"] = "2 is true too",
  ["_shares: shift[b...] = 1 if top[b...] == -inf else top[b...]"] = "any finite shift leaves -inf as it is",
  ["emit_transpose: for column = 0, (Size.to_integer(column_count) or lanes) + 1 do"] = "each column is tested against column_count",
  ["emit_tiles: elseif loop.balanced and block and Size.to_integer(extent) then"] = "tiles of equal size with a tail give the same results",
  ["_logistic_loss: formula: y = x * ((1 if x >= 0 else 0) - target) + log1p(_decay(-abs(x)))"] = EQUAL_AT_ZERO,
  ["sigmoid: y = (small if x <= 0 else 1) / (1 + small)"] = EQUAL_AT_ZERO,
  ["_box_samples: held = min(position if position >= 0 else 0, length - 1)"] = EQUAL_AT_ZERO,
  ["leaky_relu: x: beta * dy if (y if alpha >= 0 and beta > 1 else x) > 0 else alpha * dy"] = "y has the sign of x",
  ["_copysign: a: dy * sign(a) + _copysign(1, b)"] = "every caller declares its own derivative",
  ["emit_tiles: code:when({ block and block.index + 1 - block.count or 1, is_last_part(loop) }, function()"] = "0 and 1 both hold",
  ["emit_tail_tiles: return tail_length >= 0 and emit(tail_start, tail_length)"] = "it is never called with a tail_length of 0",
  ["emit_transpose: code:with_lanes(1, row_count, function()"] = "stores start at lane 0",
  ["Code:lane_by_lane: local value = Expr.guard({ lane - first, limit - 1 - lane }, substitute_lane(lane), Expr.const(expr.type, 1))"] = "those lanes are inactive",
}
