-- Limits on input size. docs/limits.md documents each one.
local Limits = {
  SPEC_BYTES = 16 << 20,
  SPEC_WORDS = 1000000,
  YAML_DEPTH = 64,
  BLOCK_DEPTH = 32,
  EXPRESSION_DEPTH = 150,
  NODES = 200000,
  LOOP_ITERATIONS = 100000,
  DERIVATIVE_ORDER = 8,
  LIST_ITEMS = 1 << 16,
  LIST_DEPTH = 150,
  SIZE_PARTS = 100000,
  SIZE_DEGREE = 256,
  RANK = 8,
  ELEMENTS = 2 ^ 56,
  ARENA_BYTES = 1 << 62,
  MODEL_FILE_BYTES = (1 << 31) - 1,
  MODEL_DEPTH = 64,
  WEIGHT_BYTES = 1 << 33,
  SPARSE_BYTES = 1 << 30,
  ALL_WEIGHTS_BYTES = 1 << 35,
}

return Limits
