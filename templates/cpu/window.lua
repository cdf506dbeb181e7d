-- The window family: pools, depthwise convolutions and column sums. Each lane computes a separate result.
local Accumulate = require("templates.cpu.accumulate")
local List = require("gen.support.list")
local Tiles = require("gen.codegen.tiles")
local Walk = require("gen.ir.walk")
local emit_prefetch = require("templates.cpu.prefetch")
local for_each_gathered_row = require("templates.cpu.gathered_rows")

---@param code Code
---@param nest ScheduledNest
local function emit_window(code, nest)
  local tile = Tiles.create_root()
  local function emit_tile()
    local points = Tiles.list_points(code, nest.outer, tile)
    emit_prefetch(code, nest, tile, 1)
    local totals = Accumulate.reduce_all(code, nest, tile, points)
    for index, total in ipairs(totals) do
      Tiles.store_results(code, nest, points[index], total)
    end
  end
  if not nest.gathers_rows then
    return Tiles.for_each(code, nest.outer, tile, emit_tile)
  end
  for_each_gathered_row(code, nest, tile, function()
    local taps = { first = setmetatable({}, { __index = tile.first }), count = {}, blocks = {} }
    for _, variable in ipairs(nest.reduction_axes) do
      taps.first[variable], taps.count[variable] = 0, variable.extent
    end
    return List.map(Tiles.list_points(code, nest.inner, taps), function(tap)
      return Walk.substitute(nest.term, tap.atoms)
    end)
  end, emit_tile)
end

return emit_window
