-- Derives `train_step` and `train_gradients` from one lowered program, which both updates the params and outputs their
-- gradients. Each removes the stores that only the other needs, so most nests are scheduled and compiled once for both.
local List = require("gen.support.list")
local LoopNest = require("gen.ir.loop_nest")
local Program = require("gen.ir.program")

-- The argument roles that each entry point does not write.
local READ_ONLY_ROLES = { train_step = { gradients = true }, train_gradients = { param = true, optimizer = true } }

local function copy_with_stores(nest, stores)
  local copy = LoopNest.copy(nest)
  copy.stores = stores
  return copy
end

---@return table<Store, boolean> is_live, table<Tensor, boolean> is_accessed
local function find_live_stores(nests, read_only_roles)
  local writers, queue, is_live, is_accessed = {}, {}, {}, {}
  for _, nest in ipairs(nests) do
    for _, store in ipairs(nest.stores or {}) do
      local argument, write = store.tensor.argument, { nest = nest, store = store }
      if nest.status or (argument and not read_only_roles[argument.role]) then
        queue[#queue + 1] = write
      elseif not argument then
        writers[store.tensor] = List.concat(writers[store.tensor] or {}, { write })
      end
    end
  end
  for _, item in ipairs(queue) do
    is_live[item.store] = true
    local sources = List.pluck(LoopNest.list_loads(copy_with_stores(item.nest, { item.store })), "tensor")
    for _, tensor in ipairs(List.concat(sources, { item.store.tensor })) do
      List.extend(queue, not is_accessed[tensor] and writers[tensor] or {})
      is_accessed[tensor] = true
    end
  end
  return is_live, is_accessed
end

local function list_live_effects(nests, entry_name)
  local is_live, is_accessed = find_live_stores(nests, READ_ONLY_ROLES[entry_name])
  return List.map(nests, function(nest)
    return {
      stores = List.filter(nest.stores or {}, function(store)
        return is_live[store]
      end),
      prefetches = List.filter(nest.prefetches or {}, function(prefetch)
        return is_accessed[prefetch.tensor]
      end),
    }
  end)
end

-- If an optimizer stores a gradient unchanged, the gradient may be computed directly into the optimizer state.
local function reads_removed_update(nests, effects)
  local updated = {}
  for index, nest in ipairs(nests) do
    local stores = effects[index].stores
    for _, load in ipairs(#stores > 0 and LoopNest.list_loads(copy_with_stores(nest, stores)) or {}) do
      if updated[load.tensor] then
        return true
      end
    end
    for _, store in ipairs(nest.stores or {}) do
      updated[store.tensor] = store.tensor.argument and not List.index_of(stores, store)
    end
  end
end

local function create_variant(nest, nest_effects, entry_name, excluded_origins)
  local copy = LoopNest.copy(copy_with_stores(nest, nest_effects.stores)) --[[@as Step]]
  copy.only_entry, copy.prefetches = entry_name, nest.prefetches and nest_effects.prefetches
  copy.origins = List.filter(nest.origins, function(origin)
    return not excluded_origins[origin]
  end)
  return #nest_effects.stores > 0 and copy or nil
end

---@param nests LoopNest[]
---@param training Training
---@return LoopNest[] nests A nest that differs between the entry points occurs twice, with the entry name in `only`.
---@return boolean is_separable If false, `nests` contains only the nests of `train_step`.
local function split_training(nests, training)
  local step_effects, gradient_effects, result =
    list_live_effects(nests, "train_step"), list_live_effects(nests, "train_gradients"), {}
  local is_separable = not reads_removed_update(nests, gradient_effects)
  for index, nest in ipairs(nests) do
    local for_step, for_gradients = step_effects[index], gradient_effects[index]
    if not nest.stores or nest.execution_scope == Program.PREPARE then
      result[#result + 1] = nest
    elseif
      List.equals(for_step.stores, for_gradients.stores) and List.equals(for_step.prefetches, for_gradients.prefetches)
    then
      result[#result + 1] = create_variant(nest, for_step, nil, {})
    else
      result[#result + 1] = create_variant(nest, for_step, "train_step", {})
      result[#result + 1] = is_separable
          and create_variant(nest, for_gradients, "train_gradients", training.update_origins)
        or nil
    end
  end
  return result, is_separable
end

return split_training
