-- One work-item for each element of the result, which runs the scalar loops for it.
local Accumulate = require("templates.cpu.accumulate")
local Size = require("gen.ir.size")
local Tiles = require("gen.codegen.tiles")
local map_to_work_items = require("templates.gpu.launch_mapping")

---@param code Code
---@param nest ScheduledNest
local function emit_map(code, nest)
  local tile, count = Tiles.create_root(), Size.product(Size.get_max_extents(nest.parallel_axes))
  -- Delinearizing `item` is much faster with 32-bit division.
  local item =
    code:counter("item", count, (Size.is_provable((1 << 31) - count) and "(uint)" or "") .. "get_global_id(0)")
  code:block(("if (%s < %s)"):format(code:size(item), code:size(count)), function()
    code:when(map_to_work_items(nest.parallel_axes, item, tile), function()
      if nest.reducer and not nest.sequential_kind then
        local point = { atoms = tile.first, lanes = 1 }
        return Tiles.store_results(code, nest, point, Accumulate.reduce_all(code, nest, tile, { point })[1])
      end
      require("templates.cpu." .. (nest.sequential_kind or "plain"))(code, nest, tile)
    end)
  end)
end

return emit_map
