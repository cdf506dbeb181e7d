-- OpenCL C 1.2. Work-items replace vector lanes, so there is only the scalar ISA.
local create_scalar_isa = require("templates.isa.scalar")

---@type Target
return {
  name = "opencl",
  kind = "gpu",
  scalar = create_scalar_isa("", true),
  vectors = {},
  registers = 0,
  cache = { l1 = 0, l2 = 0 },
  support = '#include "opf_device_call.h"\n',
  libraries = "-lOpenCL -pthread",
  flags = {},
  device = require("gen.codegen.opencl_host"),
}
