-- Emits the prefetch instructions that `nest.prefetches` specifies.
local DType = require("gen.ir.dtype")
local Targets = require("gen.target.registry")
local Walk = require("gen.ir.walk")

---@param code Code
---@param nest ScheduledNest
---@param tile Tile
---@param count integer The number of map elements, or contraction terms, that are processed next.
local function emit_prefetch(code, nest, tile, count)
  for _, prefetch in ipairs(code.isa.keep_in_register and nest.prefetches or {}) do
    for offset = 0, count * (prefetch.prefetch_stride or 1) - 1, Targets.CACHE_LINE // DType.info[prefetch.tensor.type].bytes do
      local address = Walk.substitute_size(prefetch.address, tile.first) + offset
      code.out:line("OPF_PREFETCH(%s, %s);", code:name(prefetch.tensor), code:size(address))
    end
  end
end

return emit_prefetch
