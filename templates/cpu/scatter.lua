-- The scatter family: each term is combined with its destination element, in order.
local Expr = require("gen.ir.expr")
local List = require("gen.support.list")
local Reducers = require("gen.ir.reducers")
local Tiles = require("gen.codegen.tiles")
local Walk = require("gen.ir.walk")
local for_each_gathered_row = require("templates.cpu.gathered_rows")

---@param code Code
---@param nest ScheduledNest
---@param tile Tile? Binds the variables that the caller loops over.
local function emit_scatter(code, nest, tile)
  local store, loops = nest.stores[1], List.concat(nest.outer, nest.inner)
  local identity = Reducers.get_identity(nest.reducer, nest.term.type)
  local conditions, term = Walk.split_guard(nest.term, identity)
  if term == identity then
    return
  end
  local value = Reducers.combine(nest.reducer, Expr.load(store.tensor, { store.address }), term)
  local update_nest = { stores = { { tensor = store.tensor, address = store.address, value = value } } }
  tile = tile or Tiles.create_root()
  local function emit_updates()
    -- Open new scopes, so that a load of an element that was cached before a store is not reused.
    local points = Tiles.list_points(code, loops, tile)
    local points_per_scope = nest.vector_axis and #points or 1
    for first = 1, #points, points_per_scope do
      code:block("", function()
        for _, point in ipairs(List.slice(points, first, first + points_per_scope - 1)) do
          Tiles.store_results(code, update_nest, point)
        end
      end)
    end
  end
  if not nest.gathers_rows then
    return Tiles.for_each(code, loops, tile, emit_updates, conditions)
  end
  for_each_gathered_row(code, nest, tile, function()
    return { Walk.substitute(term, tile.first), Walk.substitute(Expr.load(store.tensor, { store.address }), tile.first) }
  end, emit_updates, conditions)
end

return emit_scatter
