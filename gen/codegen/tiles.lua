-- Emits the loops of a plan, and passes each tile to a template. A static extent gives tiles of static sizes; a dynamic
-- extent gives full tiles followed by smaller tail tiles.
local List = require("gen.support.list")
local Size = require("gen.ir.size")
local Walk = require("gen.ir.walk")

local Tiles = {}

---@class Tile
---@field first table<Polynomial, Size> The tile's first index for each variable bound so far.
---@field count table<Polynomial, Size>
---@field blocks table<Polynomial, {index: Size, count: Size, tiles: integer, extent: Size}>

---One element of a tile, or one vector of them.
---@class Point
---@field atoms table<Polynomial, Size>
---@field lanes Size The number of active lanes.

---@return Tile
function Tiles.create_root()
  return { first = {}, count = {}, blocks = {} }
end

-- Returns a function that gives the calling thread's range of the `tile_count` tiles, relative to tile `skipped`. That
-- function returns nil if `loop` is not parallel or `length` is provably at most 0.
local function create_thread_partitioner(code, loop, tile_count)
  local function declare_bound(name, part)
    local value = ("opf_share(%s, %s, %s)"):format(code:size(tile_count), code:size(part), code:size(loop.share.parts))
    local is_loop_invariant = not (next(Size.get_variables(tile_count)) or Size.find_atoms(tile_count, "data")[1])
    return is_loop_invariant and code:declare_invariant_counter(name, tile_count + 1, value)
      or code:counter(name, tile_count + 1, value)
  end
  local first, limit
  return function(skipped, length)
    if loop.share and not Size.is_provable(-length) then
      first, limit =
        first or declare_bound("first", loop.share.part), limit or declare_bound("limit", loop.share.part + 1)
      return { first = first - skipped, limit = limit - skipped }
    end
  end
end

local function emit_balanced_tiles(code, loop, extent, emit)
  local tile_count = Size.ceil_div(extent, loop.step)
  local tile_size, large_tile_count, get_thread_range =
    extent // tile_count, extent % tile_count, create_thread_partitioner(code, loop, tile_count)
  code:loop(loop.variable.name, large_tile_count, function(tile)
    emit((tile_size + 1) * tile, tile_size + 1)
  end, get_thread_range(0, large_tile_count))
  code:loop(loop.variable.name, tile_count - large_tile_count, function(tile)
    emit((tile_size + 1) * large_tile_count + tile_size * tile, tile_size)
  end, get_thread_range(large_tile_count, tile_count - large_tile_count))
end

---@param loop LoopPlan
---@return Size condition
local function is_last_part(loop)
  return loop.share and loop.share.part + 1 - loop.share.parts or 0
end

-- A tail tile may overlap the preceding elements only if they exist and cannot belong to another thread.
---@param loop LoopPlan
---@param extent Size
---@param length integer
---@return Size condition
local function can_overlap(loop, extent, length)
  return loop.share and Size.min(extent - length, 1 - loop.share.parts) or extent - length
end

---@param code Code
---@param loop LoopPlan
---@param extent Size
---@param emit fun(first: Size, count: Size)
local function emit_overlapping_tiles(code, loop, extent, emit)
  local step, name, overlap_condition = loop.step, assert(loop.variable.name), can_overlap(loop, extent, loop.step)
  local tile_count, tail_start, tail_length = Size.ceil_div(extent, step), extent // step * step, extent % step
  local count = Size.select(overlap_condition, tile_count, extent // step)
  code:loop(name, count, function(tile)
    emit(code:counter(name .. "_first", extent - step + 1, code:size(Size.min(step * tile, extent - step))), step)
  end, create_thread_partitioner(code, loop, tile_count)(0, count))
  code:when({ -1 - overlap_condition, tail_length - 1, is_last_part(loop) }, function()
    code:loop(name, loop.vector and 1 or tail_length, function(row)
      emit(tail_start + row, loop.vector and tail_length or 1)
    end)
  end)
end

---@param code Code
---@param loop LoopPlan
---@param extent Size
---@param emit fun(first: Size, count: Size)
local function emit_tail_vectors(code, loop, extent, emit)
  local lanes, name = code.isa.lanes, assert(loop.variable.name)
  local tail_start, tail_length = extent // loop.step * loop.step, extent % loop.step
  local count = Size.min(Size.ceil_div(tail_length, lanes), loop.step // lanes)
  local function emit_masked()
    code:loop(name, count, function(vector)
      emit(tail_start + lanes * vector, Size.min(tail_length - lanes * vector, lanes))
    end)
  end
  if loop.may_overlap then
    code:when({ can_overlap(loop, extent, lanes) }, function()
      code:loop(name, count, function(vector)
        emit(Size.min(tail_start + lanes * vector, extent - lanes), lanes)
      end)
    end, emit_masked)
  elseif loop.has_unrolled_tail then
    code:loop(name, tail_length // lanes, function(vector)
      emit(tail_start + lanes * vector, lanes)
    end)
    code:loop(name, extent % lanes == 0 and 0 or loop.step // lanes, function(vector)
      emit(tail_start + lanes * vector, extent % lanes)
    end, { first = tail_length // lanes, limit = Size.ceil_div(tail_length, lanes) })
  else
    emit_masked()
  end
end

local function emit_tail_tiles(code, loop, extent, emit)
  local step = loop.step
  local tail_start, tail_length = extent // step * step, extent % step
  if Size.to_integer(tail_length) then
    return tail_length > 0 and emit(tail_start, tail_length)
  elseif loop.is_rolled then
    return emit(tail_start, tail_length)
  elseif loop.vector then
    return emit_tail_vectors(code, loop, extent, emit)
  end
  local tile_size = 1 << math.floor(math.log(step - 1, 2))
  while tile_size >= 4 do
    code:when({ tail_length % (2 * tile_size) - tile_size }, function()
      emit(tail_start + tail_length - tail_length % (2 * tile_size), tile_size)
    end)
    tile_size = tile_size // 2
  end
  -- A small tile is bound by the latency of its accumulators, so it takes as long as a tile of size 3 or 4.
  for small_size = 1, math.min(step - 1, 3) do
    code:when({ tail_length % 4 - small_size, small_size - tail_length % 4 }, function()
      emit(tail_start + tail_length - small_size, small_size)
    end)
  end
end

local function emit_tiles(code, loop, extent, block, emit)
  if Size.is_provable(-extent) then
    return
  elseif loop.balanced and not block and Size.to_integer(extent) then
    return emit_balanced_tiles(code, loop, extent, emit)
  elseif loop.may_overlap and not (block or Size.to_integer(extent) or loop.vector and loop.step > code.isa.lanes) then
    return emit_overlapping_tiles(code, loop, extent, emit)
  end
  local full_tile_count, skipped = extent // loop.step, block and block.tiles * block.index or 0
  local tile_count = Size.ceil_div(extent, loop.step)
  local function count_in_block(tiles)
    if not block then
      return tiles
    end
    local remaining = tiles - skipped
    local block_tile_count = Size.to_integer(block.extent) and block.tiles
      or Size.select(block.index + 1 - block.count, remaining, block.tiles)
    -- A limit that is loaded from a tensor may end the loop in any block.
    return extent == block.extent and not Size.to_integer(extent) and block_tile_count
      or Size.min(remaining, block_tile_count)
  end
  local get_thread_range, count =
    create_thread_partitioner(code, loop, count_in_block(tile_count)), count_in_block(full_tile_count)
  code:loop(loop.variable.name, count, function(tile)
    emit(loop.step * (skipped + tile), loop.step)
  end, get_thread_range(0, count))
  if extent % loop.step ~= 0 then
    code:when({ block and block.index + 1 - block.count or 0, is_last_part(loop) }, function()
      emit_tail_tiles(code, loop, extent, emit)
    end)
  end
end

-- A limit that is loaded from a tensor becomes the loop bound, instead of a test in each iteration.
local function clamp_extent(loop, inner, conditions)
  local extent, remaining_conditions = loop.variable.extent, {}
  for _, condition in ipairs(conditions) do
    local limit, data_atoms = condition + loop.variable + 1, Size.find_atoms(condition, "data")
    local limit_variables = Size.get_variables(limit)
    local is_limit = #data_atoms > 0
      and not List.find(List.concat({ loop }, inner), function(other)
        return limit_variables[other.variable]
      end)
      -- An earlier condition on the same variables may guard the load of the limit.
      and List.all(remaining_conditions, function(earlier)
        return not List.find(Size.find_atoms(earlier, "variable"), function(variable)
          return limit_variables[variable]
        end)
      end)
    extent, remaining_conditions[#remaining_conditions + 1] =
      is_limit and Size.min(extent, limit) or extent, (loop.tiles or not is_limit) and condition or nil
  end
  return extent, remaining_conditions
end

---@param code Code
---@param loops LoopPlan[]
---@param tile Tile
---@param body function
---@param conditions Size[]? Tested as soon as their variables are bound; tiles that fail are skipped.
function Tiles.for_each(code, loops, tile, body, conditions)
  local ready, deferred = {}, {}
  for _, condition in ipairs(conditions or {}) do
    local is_deferred = #deferred > 0 and #Size.find_atoms(condition, "data") > 0
      or List.find(loops, function(loop)
        return Size.get_variables(condition)[loop.variable]
      end)
    table.insert(
      is_deferred and deferred or ready,
      is_deferred and condition or Walk.substitute_size(condition, tile.first)
    )
  end
  code:when(ready, function()
    local loop, inner = loops[1], List.slice(loops, 2)
    if not loop then
      return body()
    end
    local variable, limit, remaining_conditions = loop.variable, clamp_extent(loop, inner, deferred)
    local extent = Walk.substitute_size(limit, tile.first)
    if loop.tiles then
      -- There is at least one block, so that an empty sum is still stored. If `extent` is dynamic, a short remainder is
      -- merged into the last block.
      local block_length, merges_remainder = loop.tiles * loop.step, not Size.to_integer(extent)
      local count = Size.max(Size.ceil_div(extent - (merges_remainder and block_length // 2 or 0), block_length), 1)
      code:loop(variable.name .. "_block", count, function(index)
        tile.blocks[variable] = { index = index, count = count, tiles = loop.tiles, extent = extent }
        Tiles.for_each(code, inner, tile, body, remaining_conditions)
      end, create_thread_partitioner(code, loop, count)(0, count))
      tile.blocks[variable] = nil
    else
      emit_tiles(code, loop, extent, tile.blocks[variable], function(first, count)
        tile.first[variable], tile.count[variable] = first, count
        Tiles.for_each(code, inner, tile, body, remaining_conditions)
      end)
      tile.first[variable], tile.count[variable] = nil, nil
    end
  end)
end

local function list_axis_points(code, loop, tile)
  local first, count, lanes = tile.first[loop.variable], tile.count[loop.variable], code.isa.lanes
  if not loop.vector then
    return List.build(assert(Size.to_integer(count)), function(index)
      return { index = first + index - 1 }
    end)
  end
  return List.build(math.ceil((Size.to_integer(count) or 1) / lanes), function(index)
    local offset = lanes * (index - 1)
    return {
      index = first + offset + code.vector_axis,
      lanes = Size.to_integer(count) and math.min(count - offset, lanes) or count,
    }
  end)
end

---The points of a tile, with the last of `loops` varying fastest.
---@param code Code
---@param loops LoopPlan[]
---@param tile Tile
---@param outer_point Point? A point of the enclosing loops.
---@return Point[]
function Tiles.list_points(code, loops, tile, outer_point)
  local points = { outer_point or { atoms = tile.first, lanes = code.isa.lanes } }
  for _, loop in ipairs(loops) do
    local expanded_points = {}
    for _, point in ipairs(not loop.tiles and points or {}) do
      for _, axis_point in ipairs(list_axis_points(code, loop, tile)) do
        local atoms = setmetatable({ [loop.variable] = axis_point.index }, { __index = point.atoms })
        expanded_points[#expanded_points + 1] = { atoms = atoms, lanes = axis_point.lanes or point.lanes }
      end
    end
    points = loop.tiles and points or expanded_points
  end
  return points
end

---@param nest LoopNest
---@param point Point
---@param total Expr? The reduced value.
---@return (fun(expr: Expr): Expr), (fun(size: Size): Size)
function Tiles.create_rewriter(nest, point, total)
  return Walk.create_rewriter({
    atoms = point.atoms,
    before = function(subexpr)
      return subexpr == nest.total and total or nil
    end,
  })
end

---Stores the nest's results for one point.
---@param code Code
---@param nest LoopNest
---@param point Point
---@param total Expr? The reduced value.
function Tiles.store_results(code, nest, point, total)
  local rewrite, rewrite_size = Tiles.create_rewriter(nest, point, total)
  code:with_lanes(0, point.lanes, function()
    code:store(List.map(nest.stores, function(store)
      return { tensor = store.tensor, address = rewrite_size(store.address), value = rewrite(store.value) }
    end))
  end)
end

return Tiles
