-- Inlines tensors that only `prepare` reads into their readers, so that they need no memory.
local Expr = require("gen.ir.expr")
local List = require("gen.support.list")
local LoopNest = require("gen.ir.loop_nest")
local Size = require("gen.ir.size")
local Storage = require("gen.ir.storage")
local VectorIsa = require("gen.target.vector_isa")
local Walk = require("gen.ir.walk")
local schedule_nest = require("gen.schedule.nest")

local MIN_BYTES, MAX_SUBEXPRS = 1024, 200
local REDUCER_FAMILIES = List.to_set({ "reduce", "window" })

local function is_map(step)
  return not (step.reducer or step.status or step.padded_axes or step.gemm)
end

---The hyperrectangle of a tensor that one step stores. Its loop variables are mixed-radix digits of the address.
---@class StoredBox
---@field element_count integer
---@field load fun(address: Size): Expr, Size[] Returns the value at `address`, and the conditions for the box to
---contain it.

---@return StoredBox?
local function invert_store(step, store)
  local strides = {}
  for _, variable in ipairs(step.parallel_axes) do
    strides[variable] = Size.to_integer(variable.extent)
      and Size.to_integer(Size.get_stride(store.address, variable) or variable)
    if not strides[variable] or strides[variable] <= 0 then
      return nil
    end
  end
  local variables = List.sort_by(step.parallel_axes, function(variable)
    return -strides[variable]
  end)
  local origin, limit = Size.get_bound(store.address, false), Storage.count_elements(store.tensor)
  local first_indices, remainder = {}, Size.to_integer(origin or store.address)
  for _, variable in ipairs(variables) do
    if not remainder or (remainder // strides[variable] + variable.extent) * strides[variable] > limit then
      return nil
    end
    first_indices[variable], remainder, limit =
      remainder // strides[variable], remainder % strides[variable], strides[variable]
  end
  local function load_element(address)
    local substitutions, conditions = {}, {}
    for _, variable in ipairs(variables) do
      substitutions[variable], address =
        address // strides[variable] - first_indices[variable], address % strides[variable]
      List.extend(conditions, { substitutions[variable], variable.extent - 1 - substitutions[variable] })
    end
    return Walk.substitute(store.value, substitutions),
      List.concat(conditions, { address - remainder, remainder - address })
  end
  return remainder and { element_count = Size.product(List.pluck(variables, "extent")), load = load_element }
end

---@param boxes StoredBox[] They cover the tensor.
---@param load Expr
---@return Expr
local function load_from_boxes(boxes, load)
  local result = Expr.const(load.type, 0)
  for _, box in ipairs(boxes) do
    local value, conditions = box.load(load.sizes[1])
    result = Expr.guard(#boxes > 1 and conditions or {}, value, result)
  end
  return result
end

local function list_read_tensors(step)
  return List.unique(List.pluck(LoopNest.list_loads(step), "tensor"))
end

local function index_accesses(steps)
  local readers, writers = {}, {}
  for index, step in ipairs(steps) do
    for _, tensor in ipairs(list_read_tensors(step)) do
      readers[tensor] = List.extend(readers[tensor] or {}, { index })
    end
    for _, store in ipairs(step.stores) do
      writers[store.tensor] = List.extend(writers[store.tensor] or {}, { index })
    end
  end
  return readers, writers
end

local function reschedule_step(step, target)
  local nest = {
    parallel_axes = step.parallel_axes,
    reduction_axes = step.reduction_axes,
    reducer = step.reducer,
    term = step.term,
    total = step.total,
  }
  nest.stores, nest.execution_scope, nest.origins = step.stores, step.execution_scope, step.origins
  if nest.reducer and step.vector_axis then
    nest.vector_axis, nest.isa = step.vector_axis, VectorIsa.choose(target, LoopNest.list_exprs(nest), step.vector_axis)
  end
  return schedule_nest(nest, target)
end

local function find_store(step, tensor)
  return List.find(step.stores, function(store)
    return store.tensor == tensor
  end)
end

---@return StoredBox[]? boxes Nil unless the readers of `tensor` can compute it themselves.
local function find_boxes(steps, readers, writers, tensor)
  local boxes, element_count, subexpr_count = {}, 0, 0
  for _, index in ipairs(writers[tensor]) do
    local store = assert(find_store(steps[index], tensor))
    local are_operands_final = List.all(Walk.list_loads({ store.value }), function(load)
      local writes = writers[load.tensor] or { 0 }
      return writes[#writes] < index
    end)
    local box = is_map(steps[index]) and are_operands_final and invert_store(steps[index], store)
    subexpr_count = subexpr_count + #Walk.list_subexprs({ store.value })
    if not box or subexpr_count > MAX_SUBEXPRS then
      return nil
    end
    boxes[#boxes + 1], element_count = box, element_count + box.element_count
  end
  local are_readers_suitable = List.all(readers[tensor] or {}, function(index)
    local step = steps[index]
    return index > writers[tensor][#boxes] and (is_map(step) or REDUCER_FAMILIES[step.family] and not step.status)
  end)
  return are_readers_suitable and element_count == Storage.count_elements(tensor) and boxes or nil
end

---@param steps Step[] Those of `prepare`.
---@param is_chosen table<Tensor, true>
---@param target Target
---@return Step[]? steps Nil if none of the chosen tensors can be inlined.
local function fuse_prepare_steps(steps, is_chosen, target)
  local readers, writers = index_accesses(steps)
  local is_changed, result = {}, {}
  local function inline_tensor(tensor, boxes)
    for _, index in ipairs(readers[tensor] or {}) do
      is_changed[index] = true
      LoopNest.rewrite(
        steps[index],
        Walk.create_load_rewriter(function(load)
          return load.tensor == tensor and load_from_boxes(boxes, load) or nil
        end)
      )
    end
    for _, index in ipairs(writers[tensor]) do
      is_changed[index], steps[index].stores =
        true, List.without(steps[index].stores, (find_store(steps[index], tensor)))
    end
  end
  for index, step in ipairs(steps) do
    for _, tensor in ipairs(List.pluck(step.stores, "tensor")) do
      local is_candidate = is_chosen[tensor]
        and Storage.count_bytes(tensor) >= MIN_BYTES
        and writers[tensor][#writers[tensor]] == index
      local boxes = is_candidate and find_boxes(steps, readers, writers, tensor)
      if boxes then
        inline_tensor(tensor, boxes)
      end
    end
  end
  for index, step in ipairs(steps) do
    List.extend(result, #step.stores == 0 and {} or is_changed[index] and reschedule_step(step, target) or { step })
  end
  return next(is_changed) and result
end

return fuse_prepare_steps
