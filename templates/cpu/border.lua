-- Clears the halo of a tensor, which windows read as padding.
local List = require("gen.support.list")
local Loops = require("gen.schedule.loops")
local Size = require("gen.ir.size")
local Tiles = require("gen.codegen.tiles")
local Walk = require("gen.ir.walk")

---@param code Code
---@param tensor Tensor
---@param first Size
---@param count Size
local function emit_memset(code, tensor, first, count)
  if count ~= 0 then
    local element = code:element(tensor, first)
    code.out:line("memset(&%s, 0, (size_t)(%s) * sizeof *%s);", element, code:size(count), code:name(tensor))
  end
end

---@param code Code
---@param nest ScheduledNest
local function emit_clear_halo(code, nest)
  local tile, store, sizes = Tiles.create_root(), nest.stores[1], List.pluck(assert(nest.padded_axes), "size")
  Tiles.for_each(code, Loops.create_loops(nest.parallel_axes), tile, function()
    for axis_index, axis in ipairs(nest.padded_axes) do
      local stride, is_padded = Size.product(List.slice(sizes, axis_index + 1)), axis.before ~= 0 or axis.after ~= 0
      code:loop("row", is_padded and Size.product(List.slice(sizes, 1, axis_index - 1)) or 0, function(row)
        local first = Walk.substitute_size(store.address, tile.first) + row * axis.size * stride
        emit_memset(code, store.tensor, first, axis.before * stride)
        emit_memset(code, store.tensor, first + (axis.before + axis.length) * stride, axis.after * stride)
      end)
    end
  end)
end

return emit_clear_halo
