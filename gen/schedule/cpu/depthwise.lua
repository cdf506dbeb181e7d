-- Plans a depthwise convolution: a tile of neighbouring positions, whose windows share their loads.
local List = require("gen.support.list")
local LoopNest = require("gen.ir.loop_nest")
local Loops = require("gen.schedule.loops")
local Size = require("gen.ir.size")
local Storage = require("gen.ir.storage")
local Walk = require("gen.ir.walk")

local MAX_TAPS, MAX_UNROLLED_TAPS, MAX_COLUMNS, PLANAR_TILE_ROWS = 11, 9, 10, 4

local function get_load_stride(load, variable)
  return Size.get_stride(load.sizes[1], variable) or 0
end

-- Finds the output axis whose stride in `load` is a small multiple of the stride of `tap`, and that `filter` does not
-- use.
local function find_sliding_axis(nest, load, filter, tap)
  local tap_count, step = Size.to_integer(tap.extent) or math.huge, get_load_stride(load, tap)
  return tap_count <= MAX_TAPS
    and step ~= 0
    and List.find(List.without(nest.parallel_axes, nest.vector_axis), function(variable)
      local ratio = Size.to_integer(get_load_stride(load, variable) // step)
      return not filter.uses[variable]
        and not Loops.find_untileable_axes(nest)[variable]
        and ratio
        and ratio * step == get_load_stride(load, variable)
        and math.abs(ratio) < tap_count
    end)
end

-- If the vector axis runs along a row, the entire filter stays in registers and only the rows of a tile share loads.
---@param nest ScheduledNest
---@param row Polynomial|false|nil
---@return boolean
local function plan_planar_tile(nest, row)
  if not (row and LoopNest.has_small_filter(nest)) then
    return false
  end
  nest.outer = Loops.create_loops(List.without(nest.parallel_axes, nest.vector_axis), { [row] = PLANAR_TILE_ROWS })
  table.insert(nest.outer, { variable = nest.vector_axis, step = nest.isa.lanes, vector = nest.isa.lanes > 1 })
  nest.inner = Loops.create_unrolled_loops(nest.reduction_axes)
  local prefetches = {}
  for _, prefetch in ipairs(nest.prefetches or {}) do
    for row_offset = 0, PLANAR_TILE_ROWS - 1 do
      local address = Walk.substitute_size(prefetch.address, { [row] = row + row_offset })
      prefetches[#prefetches + 1] = { tensor = prefetch.tensor, address = address }
    end
  end
  nest.prefetches = prefetches
  return true
end

-- A tile reads too many streams for the hardware prefetcher, so it prefetches the additional rows of the tile below it.
local function prefetch_rows(nest, load, steps, column, row, row_tap)
  local pitch, pixel_stride = get_load_stride(load, row_tap), Size.to_integer(get_load_stride(load, column))
  local stride, channels = Size.to_integer(get_load_stride(load, row) // pitch), Size.to_integer(nest.vector_axis.extent)
  if not (pixel_stride and channels and stride and stride > 0 and get_load_stride(load, nest.vector_axis) == 1) then
    return
  end
  local span = steps[column] * pixel_stride // channels
  local start = Walk.substitute_size(
    load.sizes[1],
    { [nest.vector_axis] = span * nest.vector_axis, [row_tap] = 0, [nest.reduction_axes[#nest.reduction_axes]] = 0 }
  )
  local input_row_count = (steps[row] or 1) * stride
  nest.prefetches = List.build(input_row_count, function(row_index)
    local address = start + (input_row_count + row_tap.extent - stride + row_index - 1) * pitch
    return { tensor = load.tensor, address = address, prefetch_stride = span * nest.isa.lanes }
  end)
end

---@param nest ScheduledNest
---@param target Target
---@return boolean is_planned
local function schedule_depthwise(nest, target)
  local term, column_tap, row_tap =
    assert(nest.term), nest.reduction_axes[#nest.reduction_axes], nest.reduction_axes[#nest.reduction_axes - 1]
  local is_filter = nest.reducer == "sum" and term.op == "mul"
  for factor_index, factor in ipairs(is_filter and term.args or {}) do
    local filter, load = term.args[3 - factor_index], factor.op == "guard" and factor.args[1] or factor
    local are_loads = load.op == "load" and filter.op == "load"
    local column = are_loads and find_sliding_axis(nest, load, filter, column_tap)
    if
      are_loads
      and row_tap
      and not filter.uses[nest.vector_axis]
      and plan_planar_tile(nest, find_sliding_axis(nest, load, filter, row_tap))
    then
      nest.sliding = factor_index
      return true
    elseif column then
      local row = row_tap and find_sliding_axis(nest, load, filter, row_tap)
      local tile_row_count = row and row ~= column and row_tap.extent * column_tap.extent <= MAX_UNROLLED_TAPS and 2
        or 1
      -- The active filter rows stay in registers, in addition to the accumulators and the input.
      local free_register_count =
        math.max(target.registers - tile_row_count * Loops.estimate_extent(column_tap) - 2, 2 * tile_row_count)
      local steps =
        { [column] = math.min(free_register_count // tile_row_count, MAX_COLUMNS), [column_tap] = column_tap.extent }
      if row and tile_row_count > 1 then
        steps[row], steps[row_tap] = tile_row_count, row_tap.extent
      end
      nest.outer, nest.inner =
        Loops.create_loops(List.without(nest.parallel_axes, nest.vector_axis), steps),
        Loops.create_loops(nest.reduction_axes, steps)
      for _, loop in ipairs(nest.outer) do
        loop.balanced = true
      end
      table.insert(nest.outer, { variable = nest.vector_axis, step = nest.isa.lanes, vector = nest.isa.lanes > 1 })
      nest.sliding = factor_index
      if
        row
        and row ~= column
        and #nest.reduction_axes == 2
        and Size.estimate(Storage.count_bytes(load.tensor)) > target.cache.l2
      then
        prefetch_rows(nest, load, steps, column, row, row_tap)
      end
      return true
    end
  end
  return false
end

return schedule_depthwise
