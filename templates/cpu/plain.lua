-- Scalar loops, one element per iteration: for scalar results, OpenCL work-items and the float64 reference.
local Reducers = require("gen.ir.reducers")
local Tiles = require("gen.codegen.tiles")
local Walk = require("gen.ir.walk")

---@param code Code
---@param nest ScheduledNest
---@param tile Tile? Binds the variables that the caller loops over.
local function emit_scalar_loops(code, nest, tile)
  tile = tile or Tiles.create_root()
  Tiles.for_each(code, nest.outer, tile, function()
    local total = nest.reducer and code:variable("total", Reducers.get_identity(nest.reducer, nest.term.type), false)
    if total then
      Tiles.for_each(code, nest.inner, tile, function()
        code:assign(total, Reducers.combine(nest.reducer, total.value, Walk.substitute(nest.term, tile.first)))
      end)
    end
    Tiles.store_results(code, nest, { atoms = tile.first, lanes = 1 }, total and total.value)
  end)
end

return emit_scalar_loops
