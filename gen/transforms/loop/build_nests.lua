-- Converts tensor statements to loop nests.
local Expr = require("gen.ir.expr")
local List = require("gen.support.list")
local LoopNest = require("gen.ir.loop_nest")
local Program = require("gen.ir.program")
local Size = require("gen.ir.size")
local Storage = require("gen.ir.storage")
local fuse_statements = require("gen.transforms.loop.fuse")

local BuildNests = {}

---@param tensor Tensor
---@return ScheduledNest nest Sets the halo of `tensor` to zero.
local function create_halo_clear(tensor)
  local axes, planes, plane_count = Storage.list_axes(tensor), {}, 0
  while tensor.halo[axes[#axes].axis] and not tensor.halo[axes[plane_count + 1].axis] do
    plane_count = plane_count + 1
    planes[plane_count] = Size.index("plane", axes[plane_count].size)
  end
  local sizes = List.pluck(axes, "size")
  local plane_size = Size.product(List.slice(sizes, plane_count + 1))
  local address = Size.flatten_index(planes, List.slice(sizes, 1, plane_count)) * plane_size
  ---@diagnostic disable-next-line: missing-fields
  return {
    family = "border",
    padded_axes = List.slice(axes, plane_count + 1),
    parallel_axes = List.filter(planes, Size.is_variable),
    reduction_axes = {},
    stores = { { tensor = tensor, address = address, value = Expr.const(tensor.type, 0) } },
    execution_scope = tensor.execution_scope,
    origins = { tensor.origin },
  }
end

local function build_nests(tensors, should_fuse)
  local readers, nests, is_cleared = Program.map_readers(tensors), {}, {}
  for _, group in ipairs(fuse_statements(tensors, readers, should_fuse)) do
    local anchor = group.members[1]
    if anchor.role == "end" then
      nests[#nests + 1] = { loop = anchor.loop, execution_scope = anchor.execution_scope }
    else
      local nest = LoopNest.from_group(group, readers)
      for _, store in ipairs(nest.stores) do
        nests[#nests + 1] = store.tensor.halo and not is_cleared[store.tensor] and create_halo_clear(store.tensor)
          or nil
        is_cleared[store.tensor] = true
      end
      nests[#nests + 1] = LoopNest.create_initializer(anchor)
      nests[#nests + 1] = nest
    end
  end
  return nests
end

---@param tensors Tensor[]
---@return LoopNest[] nests One for each statement.
function BuildNests.build_unfused(tensors)
  return build_nests(tensors, false)
end

---@param tensors Tensor[]
---@return LoopNest[] nests Elementwise statements share the nest that computes their operands.
function BuildNests.build_fused(tensors)
  return build_nests(tensors, true)
end

---Creates a pass from a function that replaces one nest with several. Loop markers and halo clears are unchanged.
---@param transform fun(nest: LoopNest, target: Target): LoopNest[]
---@return fun(nests: Step[], target: Target): LoopNest[]
function BuildNests.apply_to_each(transform)
  return function(nests, target)
    local result = {}
    for _, nest in ipairs(nests) do
      List.extend(result, (nest.loop or nest.family) and { nest } or transform(nest, target))
    end
    return result
  end
end

BuildNests.remove_empty = BuildNests.apply_to_each(function(nest)
  local is_empty = #nest.stores == 0 or Size.product(List.pluck(nest.parallel_axes, "extent")) == 0
  return is_empty and {} or { nest }
end)

return BuildNests
