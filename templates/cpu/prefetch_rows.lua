-- Each tile of a contraction prefetches part of the data that the next rows access. A tile reads too few elements of
-- each row for the hardware prefetcher to detect a stream.
local DType = require("gen.ir.dtype")
local List = require("gen.support.list")
local RowFusion = require("gen.transforms.loop.row_fusion")
local Size = require("gen.ir.size")
local Storage = require("gen.ir.storage")
local Targets = require("gen.target.registry")
local Walk = require("gen.ir.walk")

-- These limits keep prefetch instructions a small fraction of a tile's work.
local TERMS_PER_PREFETCH, MAX_PREFETCHES = 4, 64

---@class Request
---@field tensor Tensor
---@field address Size
---@field loops {count: integer, stride: Size}[] Nested loops over the cache lines to prefetch, starting at `address`.

local function get_elements_per_line(tensor)
  return Targets.CACHE_LINE // DType.info[tensor.type].bytes
end

-- A workspace tensor competes with many others for the cache, so its threshold is half of L2.
local function exceeds_cache(code, access)
  local is_large_intermediate = not access.tensor.argument
    and Size.estimate(Storage.count_bytes(access.tensor)) > code.target.cache.l2 // 2
  return (is_large_intermediate or RowFusion.may_exceed_cache(access.tensor))
    and #Size.find_atoms(access.address, "data") == 0
end

local function find_block_loop(loops, variable)
  return List.find(loops, function(loop)
    return loop.variable == variable and loop.tiles
  end)
end

local function create_access(load)
  return { tensor = load.tensor, address = load.sizes[1] }
end

---@return Request[] requests For the results and for the operands of the epilogue.
local function list_result_requests(nest, rows, columns)
  local accesses = List.concat(nest.stores, List.map(Walk.list_loads(List.pluck(nest.stores, "value")), create_access))
  return List.filter_map(accesses, function(access)
    local stride, line_length = Size.get_stride(access.address, rows.variable), get_elements_per_line(access.tensor)
    local is_tiled = stride and stride ~= 0 and Size.get_stride(access.address, columns.variable) == 1
    local loops = {
      { count = rows.step, stride = stride },
      { count = math.ceil(columns.step / line_length), stride = line_length },
    }
    return is_tiled and { tensor = access.tensor, address = access.address + stride * rows.step, loops = loops } or nil
  end)
end

---@return Request? request For a slice of the broadcast operand. The tiles of a row together cover all terms.
local function create_operand_request(nest, tile, rows, columns)
  local reduction_axis, load =
    nest.reduction_axes[1], List.find(Walk.list_loads({ nest.term }), function(other)
      return other.uses[rows.variable] and not other.uses[columns.variable]
    end)
  local term_block, column_block =
    find_block_loop(nest.blocks, reduction_axis), find_block_loop(nest.outer, columns.variable)
  local term_count = term_block and term_block.tiles * term_block.step or Size.to_integer(reduction_axis.extent)
  local tile_count = column_block and column_block.tiles
    or Size.to_integer(Size.ceil_div(columns.variable.extent, columns.step))
  if not (load and term_count and tile_count and #nest.reduction_axes == 1) then
    return nil
  end
  local terms_per_tile, line_length = math.ceil(term_count / tile_count), get_elements_per_line(load.tensor)
  local row_stride, term_stride =
    Size.get_stride(load.sizes[1], rows.variable), Size.get_stride(load.sizes[1], reduction_axis)
  local first = (term_block and term_count * tile.blocks[reduction_axis].index or 0)
    + columns.variable // columns.step % tile_count * terms_per_tile
  local address = Walk.substitute_size(load.sizes[1], { [reduction_axis] = first })
  if row_stride == 1 and term_stride then
    local loops = { { count = terms_per_tile, stride = term_stride } }
    return { tensor = load.tensor, address = address + rows.step + line_length, loops = loops }
  elseif row_stride and term_stride == 1 then
    local loops = {
      { count = rows.step, stride = row_stride },
      { count = math.ceil(terms_per_tile / line_length), stride = line_length },
    }
    return { tensor = load.tensor, address = address + row_stride * rows.step, loops = loops }
  end
end

local function emit_prefetch_loops(code, tensor, address, loops)
  if #loops == 0 then
    return code.out:line("OPF_PREFETCH(%s, %s);", code:name(tensor), code:size(address))
  end
  code:loop("ahead", loops[1].count, function(index)
    emit_prefetch_loops(code, tensor, address + index * loops[1].stride, List.slice(loops, 2))
  end)
end

---@param code Code
---@param nest ScheduledNest
---@param tile Tile
local function prefetch_next_rows(code, nest, tile)
  local rows, columns = nest.outer[#nest.outer - 1], nest.outer[#nest.outer]
  if not (code.isa.keep_in_register and rows and rows.step > 1 and not rows.tiles) then
    return
  end
  local budget = math.min(
    Size.estimate(Size.product(Size.get_max_extents(nest.reduction_axes))) // TERMS_PER_PREFETCH,
    MAX_PREFETCHES
  )
  for _, request in
    ipairs(
      List.concat({ create_operand_request(nest, tile, rows, columns) }, list_result_requests(nest, rows, columns))
    )
  do
    local count = Size.product(List.pluck(request.loops, "count")) --[[@as integer]]
    if exceeds_cache(code, request) and count <= budget then
      local loops = List.map(request.loops, function(loop)
        return { count = loop.count, stride = Walk.substitute_size(loop.stride, tile.first) }
      end)
      budget = budget - count
      emit_prefetch_loops(code, request.tensor, Walk.substitute_size(request.address, tile.first), loops)
    end
  end
end

return prefetch_next_rows
