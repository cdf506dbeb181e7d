-- Stores the results of several points. A math function is one long dependency chain, so it is inlined and its
-- instructions are interleaved across the points for instruction-level parallelism.
local List = require("gen.support.list")
local MathFunctions = require("templates.math.functions")
local Tiles = require("gen.codegen.tiles")
local Walk = require("gen.ir.walk")

local function emit_interleaved(code, nest, points, totals)
  local function varies_by_point(subexpr)
    return subexpr.uses[nest.vector_axis] or List.index_of(Walk.list_subexprs({ subexpr }), nest.total)
  end
  local inline_math = Walk.create_rewriter({
    after = function(subexpr)
      local is_math_call = subexpr.type == "f32"
        and List.index_of(code.isa.maths or {}, subexpr.op)
        and varies_by_point(subexpr)
      return is_math_call and MathFunctions[subexpr.op](table.unpack(subexpr.args)) or nil
    end,
  })
  local stores = List.map(nest.stores, function(store)
    return { tensor = store.tensor, address = store.address, value = inline_math(store.value) }
  end)
  local rewriters = List.map(points, function(point, index)
    return (Tiles.create_rewriter(nest, point, totals[index]))
  end)
  for _, subexpr in ipairs(Walk.list_subexprs(List.pluck(stores, "value"))) do
    for _, rewrite in ipairs(subexpr.op ~= "index" and rewriters or {}) do
      if rewrite(subexpr).uses[code.vector_axis] then
        code:vector(rewrite(subexpr))
      end
    end
  end
  return setmetatable({ stores = stores }, { __index = nest })
end

---@param code Code
---@param nest ScheduledNest
---@param points Point[]
---@param totals Expr[] The reduced value of each point, if the nest has a reduction.
local function emit_epilogue(code, nest, points, totals)
  local are_full_vectors = #points > 1
    and List.all(points, function(point)
      return point.lanes == code.isa.lanes
    end)
  local stored_nest = nest.interleaves and are_full_vectors and emit_interleaved(code, nest, points, totals) or nest
  for index, point in ipairs(points) do
    Tiles.store_results(code, stored_nest, point, totals[index])
  end
end

return emit_epilogue
