-- The map family: elementwise statements, a few vectors at a time.
local List = require("gen.support.list")
local Size = require("gen.ir.size")
local Tiles = require("gen.codegen.tiles")
local emit_epilogue = require("templates.cpu.epilogue")
local emit_prefetch = require("templates.cpu.prefetch")

-- Each pair of consecutive points holds the even and the odd elements of one contiguous range.
local function store_interleaved(code, nest, points)
  local store, lanes = nest.stores[1], code.isa.lanes
  for index = 1, #points, 2 do
    local rewrite_even, rewrite_size = Tiles.create_rewriter(nest, points[index])
    local rewrite_odd, count = Tiles.create_rewriter(nest, points[index + 1]), points[index].lanes
    local halves = code:with_lanes(0, count, function()
      return List.filter_map(code.isa.ops[store.value.type].interleaves_stores, function(interleave_pattern, half)
        local is_empty = Size.is_provable(lanes * (half - 1) - 2 * count)
        return not is_empty
            and code:primitive(interleave_pattern, rewrite_even(store.value), true, rewrite_odd(store.value))
          or nil
      end)
    end)
    for half, value in ipairs(halves) do
      local offset = lanes * (half - 1)
      code:when({ 2 * count - offset - 1 }, function()
        code:with_lanes(0, Size.min(2 * count - offset, lanes), function()
          code:store({
            { tensor = store.tensor, address = rewrite_size(store.address) - code.vector_axis + offset, value = value },
          })
        end)
      end)
    end
  end
end

---@param code Code
---@param nest ScheduledNest
local function emit_map(code, nest)
  local tile = Tiles.create_root()
  local function emit_tile()
    local points = Tiles.list_points(code, nest.outer, tile)
    emit_prefetch(code, nest, tile, #points * code.isa.lanes)
    if nest.interleaves_stores then
      return store_interleaved(code, nest, points)
    end
    emit_epilogue(code, nest, points, {})
  end
  Tiles.for_each(code, nest.outer, tile, function()
    if not nest.outer[#nest.outer].is_rolled then
      return emit_tile()
    end
    local first = tile.first[nest.vector_axis]
    code:loop("lane", tile.count[nest.vector_axis], function(lane)
      tile.first[nest.vector_axis], tile.count[nest.vector_axis] = first + lane, 1
      emit_tile()
    end)
  end)
end

return emit_map
