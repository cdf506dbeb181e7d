-- Finds groups of nests that can be fused by row: each row that one nest writes is read only by the same row of the
-- others.
local List = require("gen.support.list")
local LoopNest = require("gen.ir.loop_nest")
local Polynomial = require("gen.ir.polynomial")
local Size = require("gen.ir.size")
local Storage = require("gen.ir.storage")
local Walk = require("gen.ir.walk")

local RowFusion = {}

---@class Access
---@field tensor Tensor
---@field address Size
---@field writes boolean?

---@class RowUse
---@field stride Size|false The row stride, or false if the rows do not access disjoint elements of the tensor.
---@field reach Size The number of elements that one row of a nest accesses.
---@field nests integer
---@field written boolean?
---@field is_own boolean? No nest outside the group accesses the tensor.

---@class FusionGroup
---@field nests LoopNest[]
---@field row_of table<LoopNest, Polynomial>
---@field count Size The row count.
---@field passed LoopNest[] Independent nests between the group's nests, which can be hoisted above the group.
---@field tensors Tensor[]
---@field uses table<Tensor, RowUse>
---@field shared_bytes integer The size of the GEMM operands that every row reads.
---@field sharers number The minimum number of times that one row reads such an operand.

local MAX_LOOKAHEAD = 32
local MIN_UNCACHED_BYTES = 2 << 20

---@param nest LoopNest
---@return Access[]
function RowFusion.list_accesses(nest)
  return List.concat(
    List.map(nest.stores, function(store)
      return { tensor = store.tensor, address = store.address, writes = true }
    end),
    List.map(LoopNest.list_loads(nest), function(load)
      return { tensor = load.tensor, address = load.sizes[1] }
    end)
  )
end

---Whether `tensor` may exceed the private caches of a core.
---@param tensor Tensor
---@return boolean
function RowFusion.may_exceed_cache(tensor)
  return (Size.to_integer(Size.bound_over_iterations(Storage.count_bytes(tensor))) or MIN_UNCACHED_BYTES)
    >= MIN_UNCACHED_BYTES
end

---Decomposes `offset`, an address without its row term, into `quotient * period + remainder`.
---@param offset Size
---@param period Size The row stride times the row count.
---@return Size quotient, Size remainder
function RowFusion.split_offset(offset, period)
  -- Symbolic division must allow for a run-time `period` of 0, which cannot occur here because a row exists.
  if Size.to_integer(period) then
    return offset // period, offset % period
  end
  return Polynomial.split(offset, period)
end

-- Returns the stride of `row` if it is one mixed-radix digit of `address`: the other terms either sum to less than the
-- stride or are multiples of `stride * row.extent`.
local function get_row_stride(address, row)
  local stride = Size.get_stride(address, row)
  if not (stride and stride ~= 0 and Size.is_provable(stride)) or next(Size.get_variables(stride)) then
    return false
  end
  local _, row_offset = RowFusion.split_offset(address - stride * row, stride * row.extent)
  return Size.is_provable(row_offset) and Size.is_provable(stride - 1 - row_offset) and stride
end

local function list_row_candidates(nest)
  return List.filter(nest.parallel_axes, function(variable)
    return (variable ~= nest.vector_axis or #nest.parallel_axes + #nest.reduction_axes == 1)
      and (Size.to_integer(variable.extent) or 2) > 1
      and not variable.is_unrolled
      and not next(Size.get_variables(variable.extent))
      and not LoopNest.bounds_another_loop(nest, variable)
  end)
end

local function has_conflict(group, access)
  local use = group.uses[access.tensor]
  return use and (use.written or access.writes)
end

local function is_compatible(group, accesses, row)
  local is_related = false
  for _, access in ipairs(accesses) do
    local use = group.uses[access.tensor]
    local has_same_stride = use and use.stride and use.stride == get_row_stride(access.address, row)
    if not has_same_stride and has_conflict(group, access) then
      return false
    end
    is_related = is_related or has_same_stride
  end
  return is_related
end

-- Each row tile rereads the GEMM operand that all rows share.
local function add_shared_operands(group, nest, row)
  for _, load in ipairs(LoopNest.is_contraction(nest) and Walk.list_loads({ nest.term }) or {}) do
    if not load.uses[row] then
      local reuse_axes = List.filter(nest.parallel_axes, function(variable)
        return variable ~= row and not load.uses[variable]
      end)
      local lanes = load.uses[nest.vector_axis] and 1 or nest.isa.lanes
      group.sharers = math.min(group.sharers, Size.estimate(Size.product(Size.get_max_extents(reuse_axes))) / lanes)
      group.shared_bytes = group.shared_bytes + Size.estimate(Storage.count_bytes(load.tensor))
    end
  end
end

local function add_nest(group, nest, accesses, row)
  add_shared_operands(group, nest, row)
  local seen = {}
  for _, access in ipairs(accesses) do
    local tensor, stride = access.tensor, get_row_stride(access.address, row)
    group.tensors[#group.tensors + 1] = not group.uses[tensor] and tensor or nil
    local use = group.uses[tensor] or { stride = stride, nests = 0 }
    local footprint = Size.product(
      Size.get_max_extents(List.filter(List.concat(nest.parallel_axes, nest.reduction_axes), function(variable)
        return variable ~= row and Size.get_variables(access.address)[variable]
      end))
    )
    use.reach = Size.estimate(footprint) > Size.estimate(use.reach or -1) and footprint or use.reach
    use.stride, use.written = use.stride == stride and stride, use.written or access.writes
    group.uses[tensor], use.nests, seen[tensor] = use, use.nests + (seen[tensor] and 0 or 1), true
  end
  group.nests[#group.nests + 1], group.row_of[nest] = nest, row
end

local function is_in_scan(execution_scope)
  return execution_scope.loop and (not execution_scope.loop.is_row_tile or is_in_scan(execution_scope.outside))
end

-- Nests without a contraction may be fused by row even if different gradients require them.
local function can_share_scope(group, nest)
  local nests, execution_scope = List.concat(group.nests, { nest }), group.nests[1].execution_scope
  local has_same_pass_and_loop = nest.execution_scope.pass == execution_scope.pass
    and nest.execution_scope.loop == execution_scope.loop
    and not is_in_scan(execution_scope)
  return #List.unique(List.pluck(nests, "execution_scope")) == 1
    or has_same_pass_and_loop and not List.find(nests, LoopNest.is_contraction)
end

local function grow_group(nests, first, row)
  local group, skipped = { nests = {}, row_of = {}, count = row.extent, passed = {}, tensors = {}, uses = {} }, {}
  group.sharers, group.shared_bytes = math.huge, 0
  add_nest(group, nests[first], RowFusion.list_accesses(nests[first]), row)
  for _, nest in ipairs(List.slice(nests, first + 1, math.min(first + MAX_LOOKAHEAD, #nests))) do
    if not nest.stores then
      break
    end
    local accesses = RowFusion.list_accesses(nest)
    local nest_row = can_share_scope(group, nest)
      and not nest.status
      and List.find(list_row_candidates(nest), function(variable)
        return variable.extent == group.count and is_compatible(group, accesses, variable)
      end)
    if nest_row then
      add_nest(group, nest, accesses, nest_row)
      group.passed, skipped = List.concat(group.passed, skipped), {}
    elseif List.find(accesses, function(access)
      return has_conflict(group, access)
    end) then
      break
    else
      skipped[#skipped + 1] = nest
    end
  end
  return group
end

---@param nests LoopNest[]
---@param first integer
---@return FusionGroup[] groups The groups that start at `nests[first]`, one per candidate row variable.
function RowFusion.list_groups(nests, first)
  return List.filter_map(list_row_candidates(nests[first]), function(row)
    local group = grow_group(nests, first, row)
    return #group.nests > 1 and group or nil
  end)
end

return RowFusion
