-- The reference target: scalar loops that call libm, with no optimization passes.
local create_scalar_isa = require("templates.isa.scalar")

---@type Target
return {
  name = "reference",
  kind = "reference",
  scalar = create_scalar_isa("f"),
  vectors = {},
  registers = 0,
  cache = { l1 = 0, l2 = 0 },
  support = "",
  flags = {},
}
