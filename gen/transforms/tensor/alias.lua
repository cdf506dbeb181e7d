-- Elides copies that preserve every address by aliasing source and destination: reshapes, results that can be computed
-- in the caller's memory, and in-place updates.
local Graph = require("gen.ir.graph")
local List = require("gen.support.list")
local Program = require("gen.ir.program")
local Size = require("gen.ir.size")
local Storage = require("gen.ir.storage")

local function get_identity_copy_source(tensor)
  local statement = tensor.statement
  local load = statement and not statement.reducer and statement.body.op == "load" and statement.body
  return load
    and not Storage.has_gaps(tensor)
    and not Storage.has_gaps(load.tensor)
    and tensor.role ~= "stack"
    and Size.product(tensor.shape) == Size.product(load.tensor.shape)
    and Storage.get_address(tensor, statement.index) == Storage.get_address(load.tensor, load.sizes)
    and load.tensor
end

---Lists each statement that reads the memory of `owner`, with its load.
local function list_reads(state, owner)
  local reads = {}
  for _, alias in ipairs(state.sharers[owner] or { owner }) do
    for _, reader in ipairs(state.readers[alias]) do
      for _, load in ipairs(reader.is_elided and {} or Graph.list_loads(reader.statement)) do
        reads[#reads + 1] = load.tensor == alias and { reader = reader, load = load } or nil
      end
    end
  end
  return reads
end

---@return Tensor? owner The owner of the memory that holds the initial value of `scatter` at the same addresses.
local function get_initial_value_owner(scatter)
  local initial_value = scatter.statement and scatter.statement.start
  local load = initial_value and initial_value.value.op == "load" and initial_value.value
  return load
      and Storage.get_address(load.tensor, load.sizes) == Storage.get_address(scatter, initial_value.index)
      and Storage.get_owner(load.tensor)
    or nil
end

-- The steps of a scan execute at its end marker, and the backward pass executes after the entire forward pass.
local function runs_before(state, reader, writer)
  local loop = reader.execution_scope.loop ~= writer.execution_scope.loop and reader.execution_scope.loop
  return (reader.execution_scope.pass ~= "backward" or writer.execution_scope.pass == "backward")
    and state.position[loop or reader] < state.position[writer]
end

-- `overwritten` must be dead when `producer` runs, except for the element that each iteration itself overwrites.
local function can_overwrite(state, producer, overwritten)
  local statement = producer.statement
  return (not statement.sequential_kind or get_initial_value_owner(producer) == overwritten)
    and List.all(list_reads(state, overwritten), function(access)
      if access.reader ~= producer then
        return access.reader.role == "final" or runs_before(state, access.reader, producer)
      end
      return statement.start and access.load == statement.start.value
        or not statement.reducer
          and Storage.get_address(overwritten, access.load.sizes) == Storage.get_address(producer, statement.index)
    end)
end

local function add_alias(state, alias, alias_base)
  local owner = Storage.get_owner(alias_base)
  state.sharers[owner] = List.concat(state.sharers[owner] or { owner }, state.sharers[alias] or { alias })
  alias.alias_base, owner.has_aliases = alias_base, true
  return true
end

local function try_elide_copy(state, copy, source)
  local producer = Storage.get_owner(source)
  if not Storage.has_fixed_layout(copy) then
    local is_stable = not (state.overwritten[producer] or producer.argument and producer.argument.is_shared)
      and (producer.statement or copy.execution_scope ~= Program.PREPARE or state.reads_in_place)
    return is_stable and not copy.status and add_alias(state, copy, source)
  elseif
    copy.role
    or Storage.has_fixed_layout(producer)
    or producer.status
    or producer.execution_scope ~= copy.execution_scope
  then
    return false
  elseif copy.update_target then
    local is_after_last_check = state.position[producer] > state.last_check_index
    producer.overwrites = is_after_last_check and can_overwrite(state, producer, copy.update_target) or nil
    return producer.overwrites and add_alias(state, producer, copy.update_target)
  end
  -- The caller may omit a gradient buffer, so no other gradient may depend on its contents.
  return (copy.argument.role ~= "gradient" or #copy.execution_scope.needs == 1) and add_alias(state, producer, copy)
end

-- A chain of scatters can update one buffer in place, which may be the state tensor that holds its initial value.
local function try_scatter_in_place(state, scatter)
  local overwritten = get_initial_value_owner(scatter)
  if
    overwritten
    and overwritten.execution_scope == scatter.execution_scope
    and not (Storage.has_fixed_layout(overwritten) or Storage.has_fixed_layout(scatter) or overwritten.status or scatter.status)
    and not (Storage.has_gaps(overwritten) or Storage.has_gaps(scatter))
    and Storage.count_bytes(overwritten) == Storage.count_bytes(scatter)
    and can_overwrite(state, scatter, overwritten)
  then
    scatter.overwrites = add_alias(state, scatter, overwritten)
  end
end

---@param tensors Tensor[]
---@param target Target
local function alias_copies(tensors, target)
  local state = { readers = Program.map_readers(tensors), position = {}, sharers = {}, last_check_index = 0 }
  state.reads_in_place = target.reads_in_place
  state.overwritten = List.to_set(List.pluck(tensors, "update_target"))
  for index, tensor in ipairs(tensors) do
    state.position[tensor] = index
    if tensor.role == "end" then
      state.position[tensor.loop] = index
    end
    state.last_check_index = tensor.status and index or state.last_check_index
  end
  for _, tensor in ipairs(tensors) do
    local source = get_identity_copy_source(tensor)
    tensor.is_elided = source and try_elide_copy(state, tensor, source) or nil
    try_scatter_in_place(state, tensor)
  end
end

return alias_copies
