-- Runs the pipeline for each entry point of a kernel, and allocates their buffers.
local Buffers = require("gen.schedule.allocate_buffers")
local List = require("gen.support.list")
local Pipeline = require("gen.pipeline")
local Steps = require("gen.schedule.steps")
local split_training = require("gen.transforms.loop.split_training")
local tablex = require("pl.tablex")

local function select_entry_steps(entry_name, steps)
  return List.filter_map(steps, function(step)
    local body = step.steps and select_entry_steps(entry_name, step.steps)
    if body then
      return #body > 0 and tablex.update(tablex.copy(step), { steps = body }) or nil
    end
    return (step.only_entry or entry_name) == entry_name and step or nil
  end)
end

local function create_training_entry(name, steps)
  local entry = { name = name, steps = select_entry_steps(name, steps) }
  Buffers.allocate_workspace(entry)
  return entry
end

---@param plan Plan
---@param observer PassObserver?
local function add_training_entries(plan, observer)
  local training = assert(plan.kernel.training)
  local function lower(results)
    return Pipeline.lower(results, {}, plan.target, observer)
  end
  local function schedule(nests)
    local steps = Pipeline.schedule(nests, plan.target, observer)
    List.extend(plan.entries[1].steps, Steps.select_pass(steps, "prepare"))
    return Steps.select_pass(steps, "forward")
  end
  local nests, is_separable = split_training(lower(List.concat(training.writes, training.gradient_writes)), training)
  local steps = schedule(nests)
  table.insert(plan.entries, create_training_entry("train_step", steps))
  steps = is_separable and steps or schedule(lower(List.concat(training.results, training.gradient_writes)))
  plan.split_entries = {
    create_training_entry("train_gradients", steps),
    create_training_entry("train_update", schedule(lower(training.update_writes))),
  }
end

---@param kernel Kernel
---@param target Target
---@param observer PassObserver?
---@return Plan
local function build_plan(kernel, target, observer)
  local nests = Pipeline.lower(kernel.forward, kernel.backward or {}, target, observer)
  local steps = Pipeline.schedule(nests, target, observer)
  local function create_entry(name)
    return { name = name, steps = Steps.select_pass(steps, name) }
  end
  local forward, backward = create_entry("forward"), kernel.backward and create_entry("backward")
  if backward then
    backward.zeros = {}
    backward.seeds = List.filter(kernel.fields, function(argument)
      return argument.role == "seed"
    end)
  end
  Buffers.allocate_workspace(forward, backward)
  local entries = { create_entry("prepare"), forward, backward }
  local plan = { kernel = kernel, target = target, entries = entries, split_entries = {} }
  if kernel.training then
    add_training_entries(plan, observer)
  end
  Buffers.allocate_prepared(plan)
  return plan
end

return build_plan
