-- Represents the loops of a nest as data: their order, tile sizes and blocking.
local DType = require("gen.ir.dtype")
local List = require("gen.support.list")
local LoopNest = require("gen.ir.loop_nest")
local Size = require("gen.ir.size")
local Walk = require("gen.ir.walk")

local Loops = {}

local ADDS_PER_BLOCK = 128

---@class LoopPlan
---@field variable Polynomial
---@field step integer The tile size, in elements.
---@field vector boolean? Its tile is split into vectors.
---@field balanced boolean? Tiles may be one element smaller than `step`, which avoids a small remainder tile.
---@field has_unrolled_tail boolean? The full vectors that remain after the last tile are processed without a mask.
---@field may_overlap boolean? The last tile may overlap the previous one, so that it is a full tile.
---@field is_rolled boolean? Its tile is a loop of fixed length, which compilers vectorise.
---@field share {part: Size, parts: Size}? The tiles are divided into `parts` ranges, and only range `part` is run.
---@field tiles integer? If set, the loop iterates over blocks of this many tiles, not over the tiles of a block.

---@param variable Polynomial
---@return integer
function Loops.estimate_extent(variable)
  return math.max(Size.estimate(variable.extent), 1)
end

---Sorts `variables` by decreasing stride in `address`, except that a variable precedes any whose extent depends on it.
---@param nest LoopNest
---@param variables Polynomial[]
---@param address Size
---@return Polynomial[]
function Loops.sort_by_stride(nest, variables, address)
  return List.sort_by(variables, function(variable)
    local dependent = List.find(variables, function(other)
      return Size.get_variables(other.extent)[variable]
    end)
    return -LoopNest.estimate_stride(address, dependent or variable)
      - (LoopNest.bounds_another_loop(nest, variable) and 0.5 or 0)
  end)
end

---@param variables Polynomial[]
---@param steps table<Polynomial, integer>?
---@return LoopPlan[]
function Loops.create_loops(variables, steps)
  return List.map(variables, function(variable)
    return { variable = variable, step = steps and steps[variable] or 1 }
  end)
end

---@param variables Polynomial[] Their extents must be static.
---@return LoopPlan[] loops Fully unrolled.
function Loops.create_unrolled_loops(variables)
  return List.map(variables, function(variable)
    return { variable = variable, step = variable.extent }
  end)
end

---@param nest LoopNest
---@return table<Polynomial, true> variables Those that a tile cannot span.
function Loops.find_untileable_axes(nest)
  local is_untileable = {}
  local conditions = nest.term and nest.term.op == "guard" and nest.term.sizes or {}
  for _, variable in ipairs(List.concat(nest.parallel_axes, nest.reduction_axes)) do
    is_untileable[variable] = LoopNest.bounds_another_loop(nest, variable)
      or List.find(conditions, function(condition)
        return Size.get_variables(condition)[variable]
      end) and true
      or nil
  end
  return is_untileable
end

---Creates the loops that split a long reduction into blocks of about `budget` tiles each.
---@param inner LoopPlan[]
---@param budget integer
---@return LoopPlan[] blocks, Size block_count
function Loops.create_block_loops(inner, budget)
  local blocks, block_count = {}, 1 ---@type LoopPlan[], Size
  for index = #inner, 1, -1 do
    local loop = inner[index]
    local tile_count = Size.ceil_div(loop.variable.extent, loop.step)
    local static_tile_count = Size.to_integer(tile_count)
    if static_tile_count and static_tile_count <= budget * 3 // 2 then
      budget = math.max(budget // math.max(static_tile_count, 1), 1)
    else
      local tiles_per_block = static_tile_count and math.ceil(static_tile_count / math.ceil(static_tile_count / budget))
        or budget
      -- A row of dynamic length may be short, so part of `budget` is reserved for additional rows.
      tiles_per_block = not static_tile_count
          and index > 1
          and math.min(math.max(2 * Size.estimate(tile_count), budget // 8, 1), budget)
        or tiles_per_block
      table.insert(blocks, 1, { variable = loop.variable, step = loop.step, tiles = tiles_per_block })
      block_count, budget =
        block_count * Size.ceil_div(tile_count, tiles_per_block), static_tile_count and 1 or budget // tiles_per_block
    end
  end
  return blocks, block_count
end

---@param nest LoopNest
---@return integer instruction_count Per element, excluding any reduction.
function Loops.estimate_store_cost(nest)
  local values = List.pluck(nest.stores, "value")
  return Walk.estimate_cost(values) + #Walk.list_loads(values) + #values
end

---Splits a long floating-point sum into blocks, whose partial sums are added with Kahan compensation.
---@param nest ScheduledNest
function Loops.plan_blocks(nest)
  local is_float_sum = nest.reducer == "sum" and DType.is_float(nest.term.type)
  nest.blocks = is_float_sum and Loops.create_block_loops(nest.inner, ADDS_PER_BLOCK) or {}
end

---Orders the loops so that the innermost ones have the smallest strides in the result and in the largest operand.
---@param nest LoopNest
function Loops.order_by_stride(nest)
  nest.parallel_axes = Loops.sort_by_stride(nest, nest.parallel_axes, nest.stores[1].address)
  local largest_load = nest.term
    and List.min_by(Walk.list_loads({ nest.term }), function(load)
      return -Size.estimate(Size.product(load.tensor.shape))
    end)
  nest.reduction_axes = largest_load
      and not nest.sequential_kind
      and Loops.sort_by_stride(nest, nest.reduction_axes, largest_load.sizes[1])
    or nest.reduction_axes
end

---Gives a nest scalar loops with a step of one element.
---@param nest ScheduledNest
---@param target Target
function Loops.schedule_scalar(nest, target)
  nest.family, nest.isa, nest.vector_axis = nest.sequential_kind or "plain", target.scalar, nil
  nest.outer, nest.inner = Loops.create_loops(nest.parallel_axes), Loops.create_loops(nest.reduction_axes)
end

return Loops
