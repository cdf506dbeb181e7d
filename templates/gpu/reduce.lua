-- One work-group for each element of the result. Each work-item reduces a strided subset of the terms, and a tree
-- reduction in local memory combines their totals. The work-group size is a power of two.
local DType = require("gen.ir.dtype")
local Expr = require("gen.ir.expr")
local List = require("gen.support.list")
local Reducers = require("gen.ir.reducers")
local Size = require("gen.ir.size")
local Tiles = require("gen.codegen.tiles")
local Walk = require("gen.ir.walk")
local map_to_work_items = require("templates.gpu.launch_mapping")

local MAX_WORKGROUP_SIZE = 256

local function reduce_item_terms(code, nest, tile, item, conditions)
  local identity, count =
    Reducers.get_identity(nest.reducer, nest.term.type), Size.product(Size.get_max_extents(nest.reduction_axes))
  local total = code:variable("total", identity, false)
  local compensation = nest.reducer == "sum"
    and DType.is_float(nest.term.type)
    and code:variable("lost", identity, false)
  local term_index = code:counter("term", count)
  local loop_header = "for (int64_t $ = %s; $ < %s; $ += (int64_t)get_local_size(0))"
  code:block(loop_header:format(code:size(item), code:size(count)):gsub("%$", code:size(term_index)), function()
    local bounds_conditions = List.concat(conditions, map_to_work_items(nest.reduction_axes, term_index, tile))
    local value = Expr.guard(bounds_conditions, Walk.substitute(nest.term, tile.first), identity)
    if not compensation then
      return code:assign(total, Reducers.combine(nest.reducer, total.value, value))
    end
    local sum, new_compensation = Reducers.add_compensated(total.value, compensation.value, value)
    code:assign(compensation, new_compensation)
    code:assign(total, sum)
  end)
  return total.value
end

---@param code Code
---@param nest ScheduledNest
local function emit_reduction(code, nest)
  local tile, item_totals = Tiles.create_root(), code:array("__local ", "totals", nest.term.type, MAX_WORKGROUP_SIZE)
  local group = code:counter("group", Size.product(Size.get_max_extents(nest.parallel_axes)), "get_group_id(0)")
  local item = code:counter("item", MAX_WORKGROUP_SIZE, "get_local_id(0)")
  local conditions = map_to_work_items(nest.parallel_axes, group, tile)
  code:store({ { tensor = item_totals, address = item, value = reduce_item_terms(code, nest, tile, item, conditions) } })
  local stride = code:counter("reach", MAX_WORKGROUP_SIZE)
  code:block(
    (("for (int64_t $ = (int64_t)get_local_size(0) / 2; $ > 0; $ /= 2)"):gsub("%$", code:size(stride))),
    function()
      code.out:line("barrier(CLK_LOCAL_MEM_FENCE);")
      code:when({ stride - 1 - item }, function()
        local value =
          Reducers.combine(nest.reducer, Expr.load(item_totals, { item }), Expr.load(item_totals, { item + stride }))
        code:store({ { tensor = item_totals, address = item, value = value } })
      end)
    end
  )
  code:when({ -item, table.unpack(conditions) }, function()
    Tiles.store_results(code, nest, { atoms = tile.first, lanes = 1 }, Expr.load(item_totals, { 0 }))
  end)
end

return emit_reduction
