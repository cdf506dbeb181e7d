-- Orders the loops around a contraction's register tile, so that one operand stays in cache while the other is
-- streamed.
local DType = require("gen.ir.dtype")
local List = require("gen.support.list")
local Loops = require("gen.schedule.loops")
local Program = require("gen.ir.program")
local Size = require("gen.ir.size")
local Storage = require("gen.ir.storage")
local Walk = require("gen.ir.walk")

-- The row count that prefetching assumes if the actual count is dynamic.
local ASSUMED_ROWS = 36

local function compute_footprint(nest, load, batch)
  local variables = List.filter(List.concat(nest.parallel_axes, nest.reduction_axes), function(variable)
    return load.uses[variable] and not List.index_of(List.pluck(batch, "variable"), variable)
  end)
  local bytes = Size.bound_over_iterations(Size.product(Size.get_max_extents(variables))) * DType.info[load.type].bytes
  return math.min(Size.to_integer(bytes) or math.huge, Size.to_integer(Storage.count_bytes(load.tensor)) or math.huge)
end

-- While the rows read one panel, each prefetches its portion of the panel that is `panel_distance` elements ahead.
local function plan_prefetch(nest, streamed, rows, width, term_count, panel_distance)
  local row_index, row_count, tile_rows = 0, 1, 1 ---@type Size, integer, integer
  for _, loop in ipairs(rows) do
    if not streamed.uses[loop.variable] then
      local extent = Size.to_integer(Size.bound_over_iterations(loop.variable.extent))
      row_index = extent and row_index * extent + loop.variable or loop.variable % (4 * ASSUMED_ROWS)
      row_count, tile_rows = extent and row_count * extent or ASSUMED_ROWS, tile_rows * loop.step
    end
  end
  local start, term = streamed.sizes[1], 0 ---@type Size, Size
  for _, variable in ipairs(nest.reduction_axes) do
    local stride = Size.to_integer(Size.get_stride(start, variable) or variable)
    if not stride or stride % width ~= 0 or row_count == 0 then
      return
    end
    local block = List.find(nest.blocks, function(loop)
      return loop.variable == variable
    end)
    term = term + stride // width * (block and variable % (block.tiles * block.step) or variable)
  end
  local prefetch_stride = math.ceil(width * tile_rows / row_count)
  local address = start
    + (prefetch_stride - width) * term
    + panel_distance
    + row_index * (term_count * width // row_count)
  nest.prefetches = { { tensor = streamed.tensor, address = address, prefetch_stride = prefetch_stride } }
end

local function count_block_terms(nest)
  local term_count = 1
  for _, variable in ipairs(nest.reduction_axes) do
    local block = List.find(nest.blocks, function(loop)
      return loop.variable == variable
    end)
    term_count = term_count * (block and block.tiles * block.step or Loops.estimate_extent(variable))
  end
  return term_count
end

---@param nest ScheduledNest Its `blocks` must be set.
---@param target Target
---@param batch LoopPlan[] The outermost loops.
---@param rows LoopPlan[]
---@param columns LoopPlan The innermost loop.
---@param is_packed boolean? The operand that uses the vector axis is packed.
---@return LoopPlan[]
local function order_cache_blocks(nest, target, batch, rows, columns, is_packed)
  local loads, l2, term_count = Walk.list_loads({ nest.term }), target.cache.l2, count_block_terms(nest)
  local vector_load, load_index = List.find(#loads == 2 and loads or {}, function(load)
    return load.uses[nest.vector_axis]
  end)
  local row_tile_count, is_shared = 1, true
  for _, loop in ipairs(rows) do
    row_tile_count = row_tile_count * math.ceil(Loops.estimate_extent(loop.variable) / loop.step)
    is_shared = is_shared and not (vector_load and vector_load.uses[loop.variable])
  end
  local function create_column_blocks(panel_count)
    return row_tile_count > 1 and Loops.create_block_loops({ columns }, math.max(panel_count, 1)) or {}
  end
  local reduction_bytes = term_count * DType.info[nest.term.type].bytes
  local panel_count = l2 * 3 // 8 // (reduction_bytes * columns.step)
  -- Other steps evict a const between one call and the next.
  local is_const = vector_load and vector_load.tensor.execution_scope == Program.PREPARE
  local total_bytes = vector_load and compute_footprint(nest, vector_load, {}) or 0
  if vector_load and total_bytes > l2 // (is_const and 8 or 2) then
    local vector_bytes, broadcast_bytes =
      compute_footprint(nest, vector_load, batch), compute_footprint(nest, loads[3 - load_index], batch)
    if broadcast_bytes <= math.min(l2 * 3 // 4, vector_bytes * (is_const and 2 or 0.5)) then
      rows = List.sort_by(rows, function(loop)
        return vector_load.uses[loop.variable] and 0 or 1
      end)
      if is_packed then
        plan_prefetch(nest, vector_load, rows, columns.step, term_count, term_count * columns.step)
      end
      return List.concat(create_column_blocks(is_shared and 1 or panel_count), nest.blocks, rows)
    elseif is_const and is_packed and is_shared and #rows == 1 and total_bytes > l2 then
      local reduction_extent = Size.product(Size.get_max_extents(nest.reduction_axes))
      plan_prefetch(nest, vector_load, rows, columns.step, term_count, reduction_extent * columns.step)
      local row_blocks = Loops.create_block_loops(rows, math.max(l2 * 3 // 8 // (reduction_bytes * rows[1].step), 1))
      return List.concat(row_blocks, nest.blocks, create_column_blocks(1), rows)
    end
  end
  return List.concat(create_column_blocks(panel_count), nest.blocks, rows)
end

return order_cache_blocks
