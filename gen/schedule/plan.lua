-- The result of scheduling: the steps of each entry point, and the offsets of their tensors.
local List = require("gen.support.list")
local LoopNest = require("gen.ir.loop_nest")

local Plan = {}

---A scheduled nest, or a scan or row-tile loop with the steps of its body.
---@class Step: ScheduledNest
---@field loop {counter: Polynomial, is_row_tile: boolean?, slot: Polynomial?}? `slot` indexes the per-thread scratch.
---@field is_shared boolean? Its work is divided among threads.
---@field parallel_condition Size? The condition under which it has enough work for threads.
---@field steps Step[]?
---@field only_entry string? The one training entry point that runs it.

---@class Entry
---@field name "prepare"|"forward"|"backward"|"train_step"|"train_gradients"|"train_update"
---@field steps Step[]
---@field arena Arena?
---@field workspace Size? The bytes of the arena that it uses.
---@field scratch Arena? Each thread has one, after the arena.
---@field scratch_size Size?
---@field seeds KernelArgument[]? The output gradients that `backward` reads.
---@field zeros table<KernelArgument, Tensor>? Replace the seeds for which the caller passes null.

---@class Plan
---@field kernel Kernel
---@field target Target
---@field entries Entry[]
---@field split_entries Entry[] `train_gradients` and `train_update`, if the kernel trains.
---@field prepared Arena
---@field prepared_size Size

---@param step Step
---@return Tensor[] written, Tensor[] read
function Plan.list_accessed_tensors(step)
  local written = List.pluck(List.concat(step.stores, { step.partial }, { step.compensation }), "tensor")
  return List.unique(written), List.unique(List.pluck(LoopNest.list_loads(step), "tensor"))
end

---@param steps Step[]
---@return Step[] nests Each loop is replaced by the nests of its body.
function Plan.list_nests(steps)
  local nests = {}
  for _, step in ipairs(steps) do
    List.extend(nests, step.steps and Plan.list_nests(step.steps) or { step })
  end
  return nests
end

---@param plan Plan
---@return Entry[]
function Plan.list_entries(plan)
  return List.concat(plan.entries, plan.split_entries)
end

---@param scope ExecutionScope?
---@return Polynomial? slot The thread's index, if `scope` is inside a parallel row-tile loop.
function Plan.find_thread_slot(scope)
  return scope and scope.loop and (scope.loop.slot or Plan.find_thread_slot(scope.outside))
end

---@param entry Entry
---@param tensor Tensor It is local to a parallel row-tile loop.
---@return Size
function Plan.get_scratch_offset(entry, tensor)
  local slot = Plan.find_thread_slot(tensor.execution_scope)
  return entry.workspace + slot * entry.scratch_size + entry.scratch.offsets[tensor]
end

return Plan
