-- The passes for each kind of target, in the order in which they run.
local Program = require("gen.ir.program")
local Steps = require("gen.schedule.steps")
local BuildNests = require("gen.transforms.loop.build_nests")
local alias_copies = require("gen.transforms.tensor.alias")
local apply_winograd = require("gen.transforms.winograd.rewrite")
local assign_layouts = require("gen.transforms.tensor.layout")
local concatenate_in_place = require("gen.transforms.tensor.concat_in_place")
local copy_consts = require("gen.schedule.copy_consts")
local fold_weight_scales = require("gen.transforms.tensor.fold_weight_scale")
local inline_tensors = require("gen.transforms.tensor.inline")
local partition_loops = require("gen.transforms.loop.partition")
local split_polyphase = require("gen.transforms.loop.polyphase")
local split_reductions = require("gen.transforms.tensor.split_reduction")
local tile_and_fuse = require("gen.transforms.loop.tile_and_fuse")
local use_integer_contractions = require("gen.transforms.tensor.integer_contraction")

local Pipeline = {}

---A list of `Tensor`, of `LoopNest` or of `Step`.
---@alias IrForm "tensors"|"nests"|"steps"

---@class CompilerPass
---@field form IrForm The form of its result. Its input has the form of the previous pass's result.
---@field run fun(ir: table[], target: Target): table[]? Returns nil if it changes `ir` in place.
---@field repacks_weights boolean? It stores a derived copy of a const, so `--no-pack` skips it.

---@alias PassObserver fun(pass_name: string, form: IrForm, ir: table[])

---@type table<string, CompilerPass>
local PASSES = {
  inline = { form = "tensors", run = inline_tensors },
  fold_weight_scale = { form = "tensors", run = fold_weight_scales, repacks_weights = true },
  winograd = { form = "tensors", run = apply_winograd, repacks_weights = true },
  integer_contraction = { form = "tensors", run = use_integer_contractions, repacks_weights = true },
  split_reduction = { form = "tensors", run = split_reductions },
  layout = { form = "tensors", run = assign_layouts },
  alias = { form = "tensors", run = alias_copies },
  concat_in_place = { form = "tensors", run = concatenate_in_place },
  build_nests = { form = "nests", run = BuildNests.build_unfused },
  fuse = { form = "nests", run = BuildNests.build_fused },
  polyphase = { form = "nests", run = BuildNests.apply_to_each(split_polyphase) },
  remove_empty = { form = "nests", run = BuildNests.remove_empty },
  partition = { form = "nests", run = BuildNests.apply_to_each(partition_loops) },
  tile_and_fuse = { form = "nests", run = tile_and_fuse },
  schedule = { form = "steps", run = Steps.schedule_nests },
  copy_consts = { form = "steps", run = copy_consts, repacks_weights = true },
  nest_steps = { form = "steps", run = Steps.nest_loop_bodies },
  parallelize = { form = "steps", run = Steps.parallelize },
}

-- stylua: ignore
local PASS_ORDER = {
  cpu = {
    lowering = {
      "inline", "fold_weight_scale", "winograd", "integer_contraction", "split_reduction", "layout", "alias",
      "concat_in_place", "fuse", "polyphase", "remove_empty", "partition", "tile_and_fuse",
    },
    scheduling = { "schedule", "copy_consts", "nest_steps", "parallelize" },
  },
  gpu = {
    lowering = { "inline", "fold_weight_scale", "split_reduction", "alias", "fuse", "polyphase", "remove_empty" },
    scheduling = { "schedule", "copy_consts", "nest_steps" },
  },
  reference = {
    lowering = { "build_nests", "remove_empty" },
    scheduling = { "schedule", "copy_consts", "nest_steps" },
  },
}

---@param pass_names string[]
---@param ir table[]
---@param target Target
---@param observer PassObserver?
---@return table[] ir
local function run_passes(pass_names, ir, target, observer)
  for _, name in ipairs(pass_names) do
    local pass = PASSES[name]
    if not (pass.repacks_weights and target.reads_in_place) then
      ir = pass.run(ir, target) or ir
      if observer then
        observer(name, pass.form, ir)
      end
    end
  end
  return ir
end

---@param forward Tensor[] The results of the forward pass.
---@param backward Tensor[] The gradients of the backward pass.
---@param target Target
---@param observer PassObserver? Called with the input program, and after each pass.
---@return LoopNest[]
function Pipeline.lower(forward, backward, target, observer)
  local tensors = Program.new(forward, backward)
  if observer then
    observer("program", "tensors", tensors)
  end
  return run_passes(PASS_ORDER[target.kind].lowering, tensors, target, observer)
end

---@param nests LoopNest[]
---@param target Target
---@param observer PassObserver? Called after each pass.
---@return Step[]
function Pipeline.schedule(nests, target, observer)
  return run_passes(PASS_ORDER[target.kind].scheduling, nests, target, observer)
end

return Pipeline
