-- The memory layout and addressing of tensors, after layout assignment.
local DType = require("gen.ir.dtype")
local List = require("gen.support.list")
local Size = require("gen.ir.size")

local Storage = {}

local NO_HALO = { before = 0, after = 0 }

---Whether layout assignment must leave the layout of `tensor` unchanged.
---@param tensor Tensor
---@return boolean
function Storage.has_fixed_layout(tensor)
  return (tensor.argument or tensor.update_target or tensor.role) ~= nil
end

---@param tensor Tensor
---@return boolean has_gaps True if it has a halo or explicit strides.
function Storage.has_gaps(tensor)
  return (tensor.halo or tensor.argument and tensor.argument.strides) ~= nil
end

---@param tensor Tensor
---@return integer? axis
function Storage.get_contiguous_axis(tensor)
  if tensor.argument and tensor.argument.strides then
    return List.index_of(tensor.argument.strides, 1)
  end
  local axis = tensor.inner or #tensor.shape
  while tensor.shape[axis] == 1 do
    axis = axis - 1
  end
  return axis > 0 and axis or nil
end

---Returns the axes in memory order, outermost first, with their halos.
---@param tensor Tensor
---@return {axis: integer, length: Size, before: Size, after: Size, size: Size}[]
function Storage.list_axes(tensor)
  local order = List.concat(List.without(List.build(#tensor.shape, math.floor), tensor.inner), { tensor.inner })
  return List.map(order, function(axis)
    local halo = tensor.halo and tensor.halo[axis] or NO_HALO
    local size = halo.before + tensor.shape[axis] + halo.after + (axis == order[#order] and tensor.gap or 0)
    return {
      axis = axis,
      length = tensor.shape[axis],
      before = halo.before,
      after = halo.after,
      size = halo == NO_HALO and size or Size.wrap_as_atom(size),
    }
  end)
end

---@param tensor Tensor
---@param index Size[]
---@return Size
function Storage.get_address(tensor, index)
  if tensor.alias_offset then
    return Storage.get_address(
      tensor.alias_base,
      List.map(index, function(size, axis)
        return size + tensor.alias_offset[axis]
      end)
    )
  end
  local address, strides = 0, tensor.argument and tensor.argument.strides ---@type Size, Size[]?
  for _, axis_layout in ipairs(Storage.list_axes(tensor)) do
    local offset = index[axis_layout.axis] + axis_layout.before
    address = strides and address + offset * strides[axis_layout.axis] or address * axis_layout.size + offset
  end
  return address
end

---@param tensor Tensor
---@return Size count Includes the halo.
function Storage.count_elements(tensor)
  return Size.product(List.pluck(Storage.list_axes(tensor), "size"))
end

---@param tensor Tensor
---@return Size
function Storage.count_bytes(tensor)
  return Storage.count_elements(tensor) * DType.info[tensor.type].bytes
end

---@param tensor Tensor
---@return Tensor owner The tensor that owns the memory of `tensor`.
function Storage.get_owner(tensor)
  local base = tensor.alias_base or tensor.update_target
  return base and Storage.get_owner(base) or tensor
end

return Storage
