-- The running (prefix sum) family: the sum is stored after each term. Each tile scans its own terms, and the tile
-- totals are added with Kahan compensation.
local DType = require("gen.ir.dtype")
local Expr = require("gen.ir.expr")
local List = require("gen.support.list")
local Reducers = require("gen.ir.reducers")
local Tiles = require("gen.codegen.tiles")
local Walk = require("gen.ir.walk")

local function scan_tile(code, nest, term_points, sum)
  local ops, scans_lanes = code.isa.ops[nest.term.type], nest.vector_axis == nest.along
  local carry
  local function add_carry(value)
    return carry and carry + value or value
  end
  for _, term_point in ipairs(term_points) do
    code:with_lanes(0, term_point.lanes, function()
      local value = Walk.substitute(nest.term, term_point.atoms)
      value = scans_lanes and code:primitive("$1", value, true) or value
      for _, lane_shift in ipairs(scans_lanes and ops.rises or {}) do
        value = value + code:primitive(lane_shift, value, true)
      end
      local prefix = add_carry(value)
      Tiles.store_results(
        code,
        nest,
        term_point,
        sum.total.value + (sum.compensation and prefix + sum.compensation.value or prefix)
      )
      carry = code:primitive("$1", scans_lanes and add_carry(code:primitive(ops.last, value, true)) or prefix, true)
    end)
  end
  if not sum.compensation then
    return code:assign(sum.total, sum.total.value + carry)
  end
  local total, compensation = Reducers.add_compensated(sum.total.value, sum.compensation.value, carry)
  code:assign(sum.compensation, compensation)
  code:assign(sum.total, total)
end

---@param code Code
---@param nest ScheduledNest
---@param tile Tile? Binds the variables that the caller loops over.
local function emit_prefix_sum(code, nest, tile)
  local zero = Expr.const(nest.term.type, 0)
  tile = tile or Tiles.create_root()
  Tiles.for_each(code, nest.outer, tile, function()
    local points = Tiles.list_points(code, nest.outer, tile)
    local sums = List.map(points, function()
      return {
        total = code:variable("total", zero, true),
        compensation = DType.is_float(zero.type) and code:variable("lost", zero, true),
      }
    end)
    Tiles.for_each(code, nest.inner, tile, function()
      for index, point in ipairs(points) do
        scan_tile(code, nest, Tiles.list_points(code, nest.inner, tile, point), sums[index])
      end
    end)
  end)
end

return emit_prefix_sum
