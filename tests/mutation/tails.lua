-- The functions that handle tails and masks, each with the cases of tests/specs/tails.yaml that exercise it.
return {
  { file = "gen/codegen/tiles.lua", name = "emit_tail_tiles", cases = { "a_map", "a_product", "a_gather" } },
  { file = "gen/codegen/tiles.lua", name = "emit_tiles", cases = { "a_map", "a_block", "a_share" } },
  { file = "gen/codegen/tiles.lua", name = "emit_balanced_tiles", cases = { "a_product" } },
  { file = "gen/codegen/tiles.lua", name = "list_axis_points", cases = { "a_map", "a_product" } },
  { file = "gen/codegen/code.lua", name = "Code:is_full", cases = { "a_map", "a_border" } },
  { file = "gen/codegen/code.lua", name = "Code:guard_lanes", cases = { "a_map", "a_border" } },
  { file = "gen/codegen/code.lua", name = "Code:lane_by_lane", cases = { "a_gather" } },
  { file = "templates/cpu/accumulate.lua", name = "Accumulate.block", cases = { "a_map" } },
  { file = "templates/cpu/map.lua", name = "store_interleaved", cases = { "pairs" } },
  { file = "templates/cpu/transpose.lua", name = "emit_transpose", cases = { "a_square" } },
  { file = "templates/isa/avx2.h.in", name = "opf_lanes", cases = { "a_map", "a_border" } },
  { file = "templates/isa/avx2.h.in", name = "opf_store_first", cases = { "a_map" } },
}
