-- Portable C11, with no intrinsics.
local create_scalar_isa = require("templates.isa.scalar")

local isa = create_scalar_isa("f", true)
-- GCC compiles a conditional expression on floats to a branch, and then does not vectorize the loop.
isa.ops.f32.select = "opf_choose($1, $2, $3)"
isa.ops.f32.larger, isa.ops.f32.smaller = "opf_choose($1 > $2, $1, $2)", "opf_choose($1 < $2, $1, $2)"

---@type Target
return {
  name = "c",
  kind = "cpu",
  scalar = isa,
  vectors = {},
  -- Tiles are rows of eight values, which the C compiler auto-vectorizes into one or two vectors.
  autovectorize_width = 8,
  registers = 7,
  cache = { l1 = 32 << 10, l2 = 256 << 10 },
  support = "",
  flags = {},
}
