-- The reduce family: a reduction axis is vectorized, and the lanes are horizontally reduced at the end.
local Accumulate = require("templates.cpu.accumulate")
local Reducers = require("gen.ir.reducers")
local Tiles = require("gen.codegen.tiles")

local function reduce_horizontally(code, reducer, total)
  if code.isa.lanes == 1 then
    return total
  end
  local ops = code.isa.ops[total.type]
  for _, shuffle in ipairs(ops.reduction_shuffles) do
    total = Reducers.combine(reducer, total, code:primitive(shuffle, total, true))
  end
  return code:primitive(ops.first, total, false)
end

---@param code Code
---@param nest ScheduledNest
local function emit_reduction(code, nest)
  local tile = Tiles.create_root()
  Tiles.for_each(code, nest.outer, tile, function()
    local points = Tiles.list_points(code, nest.outer, tile)
    for index, total in ipairs(Accumulate.reduce_all(code, nest, tile, points)) do
      Tiles.store_results(code, nest, points[index], reduce_horizontally(code, nest.reducer, total))
    end
  end)
end

return emit_reduction
