-- Lays out the buffer `prepared`. `prepare` has no workspace, so its temporaries use the part of that buffer which is not
-- written yet. Those that do not fit there are inlined into their readers, which saves memory but is slower.
local Arena = require("gen.schedule.memory.arena")
local List = require("gen.support.list")
local Size = require("gen.ir.size")
local Storage = require("gen.ir.storage")
local fuse_prepare_steps = require("gen.schedule.memory.prepare_fusion")
local tablex = require("pl.tablex")

-- Temporaries may add this fraction to the size of the retained tensors.
local MAX_OVERHEAD = 1 / 32

-- Steps that share a tensor form a chain, whose order is preserved. The chains with the most temporary bytes run first,
-- while the largest part of the buffer is free.
local function sort_chains(steps, list_lifetimes, is_retained)
  local parents = {}
  local function find_root(item)
    parents[item] = parents[item] and find_root(parents[item])
    return parents[item] or item
  end
  for _, step in ipairs(steps) do
    for _, lifetime in ipairs(list_lifetimes({ step })) do
      local root = find_root(lifetime.tensor)
      parents[root] = root ~= find_root(step) and find_root(step) or nil
    end
  end
  local temporary_bytes = {}
  for _, lifetime in ipairs(list_lifetimes(steps)) do
    local root, bytes =
      find_root(lifetime.tensor), is_retained[lifetime.tensor] and 0 or Storage.count_bytes(lifetime.tensor)
    temporary_bytes[root] = (temporary_bytes[root] or 0) + Size.estimate(bytes)
  end
  local chains, steps_by_root = {}, {}
  for _, step in ipairs(steps) do
    local root = find_root(step)
    chains[#chains + 1] = not steps_by_root[root] and root or nil
    steps_by_root[root] = List.extend(steps_by_root[root] or {}, { step })
  end
  local sorted_steps = {}
  for _, root in
    ipairs(List.sort_by(chains, function(root)
      return -(temporary_bytes[root] or 0)
    end))
  do
    List.extend(sorted_steps, steps_by_root[root])
  end
  return sorted_steps
end

-- The retained tensors are laid out in write order if that saves memory. Otherwise the largest come first, so that
-- their prefetches, which run past their ends, stay within mapped pages.
---@return Arena arena, Size size, table<Tensor, true> is_overflowing
local function assign_offsets(lifetimes, is_retained)
  local stages, temporaries, lifetime_copies = {}, {}, {}
  for _, lifetime in ipairs(lifetimes) do
    if is_retained[lifetime.tensor] then
      lifetime.last, stages[#stages + 1] = math.huge, { lifetime }
    else
      table.insert(temporaries, lifetime)
    end
    table.insert(lifetime_copies, tablex.copy(lifetime))
  end
  local arena, sizes = Arena.plan(List.concat(stages, { temporaries }), true)
  local limit = Size.estimate(sizes[#stages] or 0) * (1 + MAX_OVERHEAD)
  local size_ordered_arena, totals = Arena.plan({ lifetime_copies }, true)
  if Size.estimate(totals[1]) <= math.min(limit, Size.estimate(sizes[#sizes])) then
    return size_ordered_arena, totals[1], {}
  end
  local overflowing = List.filter(List.pluck(temporaries, "tensor"), function(tensor)
    return Size.estimate(arena.offsets[tensor] + Storage.count_bytes(tensor)) > limit
  end)
  return arena, sizes[#sizes], List.to_set(overflowing)
end

---@param plan Plan Gets `prepared` and `prepared_size`, and the final steps of `prepare`.
---@param is_retained table<Tensor, true> The tensors that other entry points read.
---@param list_lifetimes fun(steps: Step[]): Lifetime[]
local function allocate_prepared(plan, is_retained, list_lifetimes)
  local prepare = plan.entries[1]
  prepare.steps = sort_chains(prepare.steps, list_lifetimes, is_retained)
  repeat
    local is_overflowing
    plan.prepared, plan.prepared_size, is_overflowing = assign_offsets(list_lifetimes(prepare.steps), is_retained)
    local fused_steps = plan.target.kind ~= "reference"
      and fuse_prepare_steps(prepare.steps, is_overflowing, plan.target)
    prepare.steps = fused_steps or prepare.steps
  until not fused_steps
end

return allocate_prepared
