-- Packing: copies a GEMM operand into panels, in the order in which the tiles read it.
local Expr = require("gen.ir.expr")
local Graph = require("gen.ir.graph")
local List = require("gen.support.list")
local LoopNest = require("gen.ir.loop_nest")
local Program = require("gen.ir.program")
local Size = require("gen.ir.size")
local Walk = require("gen.ir.walk")

local Packing = {}

local function filter_used_variables(load, variables)
  return List.filter(variables, function(variable)
    return load.uses[variable]
  end)
end

---Whether the packed copy would be no larger than the operand, and can be created without evaluating guards.
---@param nest LoopNest
---@param load Expr
---@return boolean
function Packing.is_possible(nest, load)
  local extents =
    List.pluck(filter_used_variables(load, List.concat(nest.parallel_axes, nest.reduction_axes)), "extent")
  local size = Size.product(extents)
  return not next(Size.get_variables(size))
    and Size.estimate(size) <= Size.estimate(Size.product(load.tensor.shape))
    and List.all(Walk.list_subexprs({ nest.term }), function(subexpr)
      return subexpr.op ~= "guard"
        and #List.filter(subexpr.sizes, function(address)
            return #Size.find_atoms(address, "data") > 0
          end)
          == 0
    end)
end

-- Hoists the packing out of the outer row tile loops that would repeat it, so that one copy covers all inner row tiles.
-- Row tiles within a scan keep their own copies, which are small and stay in cache.
---@param nest LoopNest
---@param load Expr
---@return ExecutionScope execution_scope
---@return Polynomial[] counters
local function find_outermost_scope(nest, load)
  local source, execution_scope, counters, covered_counters = assert(load.tensor), nest.execution_scope, {}, {}
  local are_tiles_uniform = not List.find(
    List.concat(
      { load.sizes[1] },
      Size.get_max_extents(filter_used_variables(load, List.concat(nest.parallel_axes, nest.reduction_axes)))
    ),
    function(size)
      return List.pluck(Size.find_atoms(size, "symbol"), "value")[1]
    end
  )
  local current_scope = execution_scope
  while current_scope.loop and source.role ~= "carry" and source.execution_scope ~= current_scope do
    local loop = current_scope.loop --[[@as Scan]]
    if not load.uses[loop.counter] and (loop.is_row_tile or #covered_counters == 0) then
      execution_scope, counters = current_scope.outside, List.slice(covered_counters, 1)
    elseif loop.is_row_tile and are_tiles_uniform then
      table.insert(covered_counters, 1, loop.counter)
    else
      break
    end
    current_scope = current_scope.outside
  end
  return execution_scope, counters
end

---@return ExecutionScope execution_scope The scope in which the operand is packed.
---@return Polynomial[] counters The counters of the enclosing loops that the panels also cover.
local function choose_packing_scope(nest, load)
  local source, execution_scope, counters = load.tensor, nest.execution_scope, {}
  while execution_scope.loop do
    table.insert(counters, 1, execution_scope.loop.counter)
    execution_scope = execution_scope.outside
  end
  counters = filter_used_variables(load, counters)
  local size = Size.product(
    List.pluck(
      List.concat(counters, filter_used_variables(load, List.concat(nest.parallel_axes, nest.reduction_axes))),
      "extent"
    )
  )
  if
    source.execution_scope == Program.PREPARE
    and Size.to_integer(size)
    and #Size.find_atoms(load.sizes[1], "symbol") == 0
  then
    return Program.PREPARE, counters
  end
  return find_outermost_scope(nest, load)
end

---Rewrites `nest` to read `load` from panels that hold `width` values of `panel_axis` per reduction index.
---@param nest LoopNest
---@param load Expr
---@param panel_axis Polynomial
---@param width integer
---@return LoopNest[] copies The packing nests, which must run before `nest`.
function Packing.pack_operand(nest, load, panel_axis, width)
  local execution_scope, counters = choose_packing_scope(nest, load)
  local outer_axes = List.concat(counters, filter_used_variables(load, List.without(nest.parallel_axes, panel_axis)))
  local reduction_axes = filter_used_variables(load, nest.reduction_axes)
  local shape = List.concat(
    List.pluck(outer_axes, "extent"),
    { Size.ceil_div(panel_axis.extent, width) },
    List.pluck(reduction_axes, "extent"),
    { width }
  )
  local packed = Graph.create_tensor({
    name = load.tensor.name .. "_packed",
    type = load.type,
    shape = shape,
    execution_scope = execution_scope,
  })
  local function get_packed_address(panel, panel_offset)
    return Size.flatten_index(List.concat(outer_axes, { panel }, reduction_axes, { panel_offset }), shape)
  end
  local function create_copy_nest(panel, panel_offset)
    local parallel_axes =
      List.filter(List.concat(outer_axes, { panel }, reduction_axes, { panel_offset }), Size.is_variable)
    local value = Walk.substitute(load, { [panel_axis] = width * panel + panel_offset })
    local stores = { { tensor = packed, address = get_packed_address(panel, panel_offset), value = value } }
    return {
      parallel_axes = List.filter(parallel_axes, function(variable)
        return value.uses[variable]
      end),
      reduction_axes = {},
      stores = stores,
      execution_scope = packed.execution_scope,
      origins = nest.origins,
    }
  end
  local full_panel_count, tail_width = panel_axis.extent // width, panel_axis.extent % width
  local copies = {}
  copies[#copies + 1] = full_panel_count ~= 0
      and create_copy_nest(Size.index("panel", full_panel_count), Size.index(panel_axis.name, width))
    or nil
  copies[#copies + 1] = tail_width ~= 0 and create_copy_nest(full_panel_count, Size.index(panel_axis.name, tail_width))
    or nil
  nest.term =
    Walk.replace(nest.term, load, Expr.load(packed, { get_packed_address(panel_axis // width, panel_axis % width) }))
  for _, copy in ipairs(copies) do
    LoopNest.coalesce(copy)
  end
  return copies
end

return Packing
