-- For rows that are selected by an index tensor, hoists the row offsets and weights out of the loop along the row. C
-- compilers would reload them for each vector.
local List = require("gen.support.list")
local Size = require("gen.ir.size")
local Tiles = require("gen.codegen.tiles")

---@param code Code
---@param vector_axis Polynomial
---@param expr Expr
local function hoist_invariants(code, vector_axis, expr)
  if not expr.uses[vector_axis] then
    code:scalar(expr)
  elseif expr.op ~= "guard" then
    local indices = expr.sizes[1] and List.pluck(Size.find_atoms(expr.sizes[1], "data"), "expr") or {}
    for _, operand in ipairs(List.concat(expr.args, indices)) do
      hoist_invariants(code, vector_axis, operand)
    end
  end
end

---Like `Tiles.for_each` over the nest's outer loops, the last of which is over the vector axis.
---@param code Code
---@param nest ScheduledNest
---@param tile Tile
---@param get_exprs fun(): Expr[] Returns the expressions that a tile computes, in terms of `nest.vector_axis`.
---@param body function
---@param conditions Size[]?
local function for_each_gathered_row(code, nest, tile, get_exprs, body, conditions)
  Tiles.for_each(code, List.slice(nest.outer, 1, #nest.outer - 1), tile, function()
    for _, expr in ipairs(get_exprs()) do
      hoist_invariants(code, nest.vector_axis, expr)
    end
    Tiles.for_each(code, { nest.outer[#nest.outer] }, tile, body)
  end, List.concat({ nest.vector_axis.extent - 1 }, conditions or {}))
end

return for_each_gathered_row
