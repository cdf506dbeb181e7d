-- The output transform of Winograd's algorithm. A tile with a non-finite result is recomputed by direct convolution:
-- either an infinity propagated through the tile as NaN, or the check of gen/transforms/winograd/error_bound.lua
-- rejected the result.
local Accumulate = require("templates.cpu.accumulate")
local Expr = require("gen.ir.expr")
local List = require("gen.support.list")
local Reducers = require("gen.ir.reducers")
local Tiles = require("gen.codegen.tiles")
local Walk = require("gen.ir.walk")

---@param code Code
---@param values Expr[]
---@return string condition
local function format_any_not_finite(code, values)
  local total = Reducers.combine_pairwise("sum", values)
  local is_not_finite = Expr.apply("ne", total - total, 0)
  return code.isa.lanes == 1 and code:scalar(is_not_finite)
    or (
      string.gsub(code.isa.ops.f32.any --[[@as string]], "%$1", code:vector(is_not_finite))
    )
end

---@param code Code
---@param nest ScheduledNest
local function emit_winograd_output(code, nest)
  local tile = Tiles.create_root()
  Tiles.for_each(code, nest.outer, tile, function()
    local points = Tiles.list_points(code, nest.outer, tile)
    local results = code:with_lanes(0, points[1].lanes, function()
      return List.map(points, function(point)
        return code:variable("result", Walk.substitute(nest.fast_path, point.atoms), true)
      end)
    end)
    code:block(("if (OPF_UNLIKELY(%s))"):format(format_any_not_finite(code, List.pluck(results, "value"))), function()
      for index, total in ipairs(Accumulate.reduce_all(code, nest, tile, points)) do
        code:assign(results[index], total)
      end
    end)
    for index, point in ipairs(points) do
      code:when({ Walk.substitute_size(nest.within, point.atoms) }, function()
        Tiles.store_results(code, nest, point, results[index].value)
      end)
    end
  end)
end

return emit_winograd_output
