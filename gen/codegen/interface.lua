-- The C interface of a kernel: the names and types of its arguments, and the sizes of its buffers.
local Arena = require("gen.schedule.memory.arena")
local DType = require("gen.ir.dtype")
local Graph = require("gen.ir.graph")
local Identifiers = require("gen.support.identifiers")
local List = require("gen.support.list")
local Plan = require("gen.schedule.plan")
local Size = require("gen.ir.size")
local SizePrinter = require("gen.ir.size_printer")
local Storage = require("gen.ir.storage")
local tablex = require("pl.tablex")

---@class Interface
---@field name string
---@field prefix string The prefix of its C function names. It equals `name` unless there are several variants.
---@field variants Interface[] The same kernel for each target of the build.
---@field slots table<KernelArgument|string, integer> On a device: the index of each buffer.
---@field slot_count integer
---@field plan Plan
---@field names table<KernelArgument|Polynomial|Weight, string> The members of the arguments struct.
---@field slot_offsets table<KernelArgument, integer> Byte offsets into `optimizer` or `gradients`, by argument role.
---@field gradients_size integer?
---@field optimizer_size integer?
---@field models OnnxModel[] The models whose weights the kernel reads.
---@field weight_members table<OnnxModel, string>
---@field overridable Weight[] The defaults of a model's inputs that the caller can replace.
---@field embeds_weights boolean? Whether the weights are embedded in the binary. The caller can still pass others.
---@field checks_calls boolean False for a kernel of libopforge, whose planner orders the calls and sizes the workspace.
local Interface = {}
Interface.__index = Interface

local CONTROL_MEMBERS = {
  "workspace",
  "prepared",
  "optimizer",
  "workspace_size",
  "threads",
  "parallel_for",
  "pool",
  "seed",
  "step",
  "lr",
  "gradients",
  "accumulate",
  "opencl_queue",
  "opencl_buffers",
}
local READ_ONLY_ROLES = List.to_set({ "input", "const", "seed" })

---@param entry Entry
---@return Weight[]
function Interface.list_weights(entry)
  local weights = {}
  for _, step in ipairs(Plan.list_nests(entry.steps)) do
    List.extend(weights, List.pluck(List.pluck(select(2, Plan.list_accessed_tensors(step)), "argument"), "weight"))
  end
  return weights
end

local function list_used_models(plan)
  local initializer_weights = List.pluck(List.pluck(plan.kernel.fields, "start"), "weight")
  local used_weights = List.map(Plan.list_entries(plan), Interface.list_weights)
  local used_models = List.to_set(List.pluck(List.concat(initializer_weights, table.unpack(used_weights)), "model"))
  return List.filter(plan.kernel.models or {}, function(model)
    return used_models[model]
  end)
end

-- A weight whose values determined a shape or a branch is constant-folded into the code, and cannot be overridden.
local function list_overridable(plan)
  local is_folded = List.to_set(plan.kernel.graph.folded_weights)
  local used_weights = List.concat(table.unpack(List.map(Plan.list_entries(plan), Interface.list_weights)))
  return List.sort_by(
    List.filter(List.unique(used_weights), function(weight)
      return weight.is_overridable and not is_folded[weight]
    end),
    function(weight)
      return weight.name
    end
  )
end

---@param plan Plan
---@param name string
---@param embeds_weights boolean?
---@return Interface
function Interface.new(plan, name, embeds_weights)
  local models, weight_members, reserved = list_used_models(plan), {}, List.slice(CONTROL_MEMBERS, 1)
  for _, model in ipairs(models) do
    weight_members[model] = #plan.kernel.models > 1 and Identifiers.sanitize(model.name) .. "_weights" or "weights"
    List.extend(reserved, { weight_members[model], weight_members[model] .. "_size" })
  end
  local kernel, offsets, optimizer_size = plan.kernel, {}, 0
  for _, slot in ipairs(kernel.training and kernel.training.slots or {}) do
    offsets[slot], optimizer_size =
      optimizer_size, optimizer_size + assert(Size.to_integer(Arena.align_size(Storage.count_bytes(slot.tensor))))
  end
  local gradients_size = 0
  for _, gradient in ipairs(kernel.training and kernel.training.gradients or {}) do
    offsets[gradient], gradients_size =
      gradients_size, gradients_size + assert(Size.to_integer(Storage.count_bytes(gradient.tensor)))
  end
  local names, overridable = Identifiers.new(reserved), list_overridable(plan)
  local member_names = names:allocate_all(List.concat(kernel.sizes, kernel.fields))
  local interface = setmetatable({
    name = name,
    prefix = name,
    slots = {},
    slot_count = 0,
    plan = plan,
    names = tablex.update(member_names, names:allocate_all(overridable)),
    overridable = overridable,
    models = models,
    weight_members = weight_members,
    embeds_weights = embeds_weights,
    checks_calls = true,
    slot_offsets = offsets,
    optimizer_size = kernel.training and optimizer_size,
    gradients_size = kernel.training and gradients_size,
  }, Interface)
  interface.variants = { interface }
  return interface
end

---@param variants Interface[] Sorted fastest first, and including `self`.
function Interface:set_variants(variants)
  self.variants = variants
  for _, variant in ipairs(#variants > 1 and variants or {}) do
    variant.prefix = ("opf_%s_%s"):format(variant.plan.target.name, variant.name)
  end
end

---@param size Size
---@param fallback_namer AtomNamer? Names the atoms that are not members of the arguments struct.
---@return string
function Interface:size(size, fallback_namer)
  return SizePrinter.format(size, self:create_namer(fallback_namer), "opf_")
end

---@param fallback_namer AtomNamer?
---@return AtomNamer
function Interface:create_namer(fallback_namer)
  return function(atom)
    return self.names[atom] and "a->" .. self.names[atom] or not atom.operands and assert(fallback_namer)(atom) or nil
  end
end

---@param entry Entry
---@return string bytes
function Interface:workspace(entry)
  local scratch = entry.scratch_size ~= 0 and (" + opf_max(a->threads, 1) * (%s)"):format(self:size(entry.scratch_size))
  return self:size(entry.workspace) .. (scratch or "")
end

---Whether a workspace that is large enough for one call can be too small for another.
---@return boolean
function Interface:infers_capacity()
  return self.checks_calls
    and List.find(self.variants, function(variant)
        local entries = List.slice(Plan.list_entries(variant.plan), 2)
        return List.find(entries, function(entry)
          return entry.workspace ~= entries[1].workspace
            or not Size.to_integer(entry.workspace)
            or entry.scratch_size ~= 0
        end)
      end)
      ~= nil
end

---@param argument KernelArgument
---@return string
function Interface:member(argument)
  local is_read_only = READ_ONLY_ROLES[argument.role]
    or (argument.role == "param" and not argument.start and not self.plan.kernel.training)
  local comment = ("%s%s: %s"):format(
    argument.role,
    self.names[argument] ~= argument.name and " " .. argument.name or "",
    Graph.describe(argument)
  )
  return ("%s%s *%s; %s"):format(
    is_read_only and "const " or "",
    DType.info[argument.type].c,
    self.names[argument],
    Identifiers.escape_comment((comment:gsub("^seed", "gradient, read"):gsub("^gradient([ :])", "gradient, written%1")))
  )
end

---@param weight Weight
---@return string member
function Interface:describe_override(weight)
  local comment = ("if given to prepare, replaces the default of %s, %s"):format(weight.name, Graph.describe(weight))
  return ("const %s *%s; %s"):format(DType.info[weight.type].c, self.names[weight], Identifiers.escape_comment(comment))
end

---@param name string
---@return Entry?
function Interface:entry(name)
  return (List.find(self.plan.entries, function(entry)
    return entry.name == name
  end))
end

---Returns the C conditions that reject sizes for which an offset could overflow.
---@return string[]
function Interface:list_range_checks()
  local shapes = List.pluck(self.plan.kernel.fields, "shape")
  for _, entry in ipairs(Plan.list_entries(self.plan)) do
    List.extend(shapes, entry.arena and entry.arena.shapes or {})
  end
  local size_checks, max_static_factors =
    List.map(self.plan.kernel.sizes, function(size)
      return ("opf_is_size(%s)"):format(self:size(size))
    end), {}
  for _, shape in ipairs(shapes) do
    local static_factor, dynamic_factors = 1, {}
    for _, size in ipairs(shape) do
      static_factor, dynamic_factors[#dynamic_factors + 1] =
        static_factor * (Size.to_integer(size) or 1),
        not Size.to_integer(size) and ("(double)(%s)"):format(self:size(size)) or nil
    end
    table.sort(dynamic_factors)
    local key = table.concat(dynamic_factors, " * ")
    max_static_factors[key] = #dynamic_factors > 0 and math.max(max_static_factors[key] or 0, static_factor) or nil
  end
  return List.concat(
    { "opf_is_team(a->threads)" },
    size_checks,
    List.map(List.sorted_keys(max_static_factors), function(key)
      return ("opf_is_count(%s * %d.0)"):format(key, max_static_factors[key])
    end)
  )
end

---@return {test: string, comment: string}[]
function Interface:requirements()
  local seen = {}
  return List.filter_map(self.plan.kernel.graph.requirements, function(requirement)
    if not seen[requirement.condition] then
      seen[requirement.condition] = true
      return {
        test = SizePrinter.format_condition(requirement.condition, self:create_namer(), "opf_"),
        comment = Identifiers.escape_comment("or else: " .. requirement.message),
      }
    end
  end)
end

return Interface
