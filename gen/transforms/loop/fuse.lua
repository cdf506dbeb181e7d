-- Fuses statements into groups that share one loop nest: an anchor, and the elementwise statements that consume its
-- values from registers.
local Graph = require("gen.ir.graph")
local List = require("gen.support.list")
local Size = require("gen.ir.size")
local Storage = require("gen.ir.storage")
local VectorIsa = require("gen.target.vector_isa")
local Walk = require("gen.ir.walk")

---@class Group
---@field members Tensor[] The anchor first.
---@field atoms table<Tensor, table<Polynomial, Size>> Each member's variables, in terms of the anchor's.
---@field position integer Its index in execution order.

local MAX_MEMBERS = 12
local MAX_DELAYED_SIZE_RATIO, DELAY_SLACK_BYTES = 8, 64 << 10

local function to_anchor_index(group, member, index)
  return List.map(index, function(size)
    return Walk.substitute_size(size, group.atoms[member])
  end)
end

-- A statement can join a group if its iterations map one-to-one to the group's, and each reads only the element that
-- the same iteration computes.
local function match_variables(group, tensor, loads, group_of)
  local group_loads = List.filter(loads, function(load)
    return group_of[load.tensor] == group
  end)
  local first_load, substitutions, mapped_count = group_loads[1], {}, 0
  local anchor_index = to_anchor_index(group, first_load.tensor, first_load.tensor.statement.index)
  for axis, index in ipairs(first_load.sizes) do
    if Size.is_variable(index) and not substitutions[index] and index.extent == first_load.tensor.shape[axis] then
      substitutions[index], mapped_count = anchor_index[axis], mapped_count + 1
    end
  end
  local is_aligned = mapped_count == #tensor.statement.parallel_axes
    and List.all(tensor.statement.parallel_axes, function(variable)
      return substitutions[variable]
    end)
    and List.all(group_loads, function(load)
      return List.equals(
        to_anchor_index(group, load.tensor, load.tensor.statement.index),
        List.map(load.sizes, function(size)
          return Walk.substitute_size(size, substitutions)
        end)
      )
    end)
  return is_aligned and substitutions or nil
end

-- Only an unfused copy can transpose square tiles in registers.
local function is_transpose(anchor)
  local body = anchor.statement.body
  local stride = anchor.vector_axis
    and not anchor.statement.reducer
    and body.op == "load"
    and Size.get_stride(Storage.get_address(body.tensor, body.sizes), anchor.vector_axis)
  return stride and stride ~= 0 and stride ~= 1
end

local function preserves_vectorization(group, tensor, substitutions)
  local anchor = group.members[1]
  if not List.index_of(anchor.statement.parallel_axes, anchor.vector_axis) then
    return true
  end
  local address = Walk.substitute_size(Storage.get_address(tensor, tensor.statement.index), substitutions)
  return tensor.isa == anchor.isa
    and tensor.vector_axis
    and Size.get_stride(substitutions[tensor.vector_axis], anchor.vector_axis) == 1
    and Size.get_stride(address, anchor.vector_axis) == 1
    -- A gather is evaluated per lane, so it cannot read the group's values from vector registers.
    and not List.find(
      Walk.list_loads(VectorIsa.list_gathers(tensor.isa, { tensor.statement.body }, tensor.vector_axis) or {}),
      function(load)
        return group.atoms[load.tensor]
      end
    )
end

local function get_overwritten_tensor(tensor)
  return (tensor.overwrites or tensor.update_target) and Storage.get_owner(tensor)
end

local function list_read_owners(tensor)
  return List.map(Graph.list_operands(tensor), Storage.get_owner)
end

local function can_hoist(state, group, tensor)
  return not get_overwritten_tensor(tensor)
    and List.all(List.concat(Graph.list_operands(tensor), tensor.after), function(source)
      local source_index = state.group_of[source] and state.group_of[source].position or state.position[source]
      return state.group_of[source] == group or source_index < group.position
    end)
end

-- A reduction of a large tensor to a small one should run while its operand is in cache, and not extend its live range.
local function is_costly_to_delay(anchor)
  return List.find(Graph.list_operands(anchor), function(source)
    return source.statement
      and Size.estimate(Storage.count_bytes(source))
        > MAX_DELAYED_SIZE_RATIO * Size.estimate(Storage.count_bytes(anchor)) + DELAY_SLACK_BYTES
  end)
end

local function can_sink(state, group, tensor)
  if is_costly_to_delay(group.members[1]) then
    return false
  end
  local tensor_index, read_owners = state.position[tensor], {}
  for _, member in ipairs(group.members) do
    for _, reader in ipairs(state.readers[member]) do
      if
        state.position[reader] < tensor_index
        and state.group_of[reader] ~= group
        and not (reader.is_elided and not state.is_read[reader])
      then
        return false
      end
    end
    List.extend(read_owners, list_read_owners(member))
  end
  -- A reduction reads all of an operand for each element, so it cannot run while that is overwritten.
  local overwritten = get_overwritten_tensor(tensor)
  if
    overwritten
    and List.index_of(list_read_owners(group.members[1]), overwritten)
    and group.members[1].statement.reducer
  then
    return false
  end
  return not List.find(read_owners, function(owner)
    return (state.written_at[owner] or 0) > group.position
  end)
end

-- Overwriting a tensor within a nest is safe only if the members read it at the address that the same iteration writes.
local function is_overwrite_safe(group, tensor, substitutions)
  local owner = get_overwritten_tensor(tensor)
  local address = Walk.substitute_size(Storage.get_address(tensor, tensor.statement.index), substitutions)
  return not owner
    or List.all(group.members, function(member)
      return List.all(Graph.list_loads(member.statement), function(load)
        return Storage.get_owner(load.tensor) ~= owner
          or Walk.substitute_size(Storage.get_address(load.tensor, load.sizes), group.atoms[member]) == address
      end)
    end)
end

local function reads_through_alias(state, group, tensor)
  return List.find(Graph.list_operands(tensor), function(source)
    return source.is_elided
      and List.find(group.members, function(member)
        return Storage.get_owner(member) == Storage.get_owner(source)
      end)
      and not state.group_of[source]
  end)
end

local function try_join_group(state, tensor)
  local loads = Graph.list_loads(tensor.statement)
  local groups = List.unique(List.filter_map(loads, function(load)
    return state.group_of[load.tensor]
  end))
  local latest_first = List.sort_by(groups, function(candidate)
    return -candidate.position
  end)
  for _, group in ipairs(latest_first) do
    local anchor = group.members[1]
    local is_candidate = #group.members < MAX_MEMBERS
      and anchor.execution_scope == tensor.execution_scope
      and not (anchor.statement.sequential_kind or anchor.role or anchor.status or is_transpose(anchor))
      and not reads_through_alias(state, group, tensor)
    local substitutions = is_candidate and match_variables(group, tensor, loads, state.group_of)
    if
      substitutions
      and preserves_vectorization(group, tensor, substitutions)
      and is_overwrite_safe(group, tensor, substitutions)
    then
      local is_hoistable = can_hoist(state, group, tensor)
      if is_hoistable or can_sink(state, group, tensor) then
        group.position = is_hoistable and group.position or state.position[tensor]
        group.members[#group.members + 1], group.atoms[tensor] = tensor, substitutions
        return group
      end
    end
  end
end

---@param tensors Tensor[]
---@param readers table<Tensor, Tensor[]>
---@param is_enabled boolean
---@return Group[] groups In execution order.
local function fuse_statements(tensors, readers, is_enabled)
  local state = { readers = readers, position = {}, group_of = {}, written_at = {}, is_read = {} }
  for index = #tensors, 1, -1 do
    local tensor = tensors[index]
    state.position[tensor] = index
    state.is_read[tensor] = List.find(readers[tensor], function(reader)
      return not reader.is_elided or state.is_read[reader]
    end) ~= nil
  end
  local groups = {}
  for index, tensor in ipairs(tensors) do
    if (tensor.statement and not tensor.is_elided) or tensor.role == "end" then
      local statement = tensor.statement
      local is_fusible = is_enabled and statement and not (statement.reducer or statement.fallback or tensor.status)
      local group = is_fusible and try_join_group(state, tensor)
      if not group then
        group = { members = { tensor }, atoms = { [tensor] = {} }, position = index }
        groups[#groups + 1] = group
      end
      state.group_of[tensor] = group
      if get_overwritten_tensor(tensor) then
        state.written_at[get_overwritten_tensor(tensor)] = index
      end
    end
  end
  return List.sort_by(groups, function(group)
    return group.position
  end)
end

return fuse_statements
