-- The header and the source of one planned kernel.
local DType = require("gen.ir.dtype")
local EntryWriter = require("gen.codegen.entry_writer")
local Identifiers = require("gen.support.identifiers")
local List = require("gen.support.list")
local Plan = require("gen.schedule.plan")
local Size = require("gen.ir.size")
local StepFunctions = require("gen.codegen.step_functions")
local SupportHeaders = require("gen.codegen.support_headers")
local Targets = require("gen.target.registry")
local Template = require("gen.support.template")
local Weights = require("gen.codegen.weights")
local emit_tensor_list = require("gen.codegen.tensor_list")
local format_literal = require("gen.codegen.literal")

local function list_initializers(interface, weights)
  return List.filter_map(interface.plan.kernel.fields, function(argument, index)
    local initializer = argument.start or (argument.role == "state" and { kind = "constant", value = 0 })
    if initializer then
      local value = initializer.weight and weights[initializer.weight] .. "[i]"
        or initializer.kind == "constant" and format_literal(argument.type, initializer.value)
        or ("(%s)(%s * opf_%s(a->seed, %d, i))"):format(
          DType.info[argument.type].c,
          format_literal("f64", initializer.value),
          initializer.kind,
          index
        )
      return { member = interface.names[argument], count = interface:size(Size.product(argument.shape)), value = value }
    end
  end)
end

local function emit_source(interface, timed_steps, tensor_list)
  local plan = interface.plan
  local initializer_weights = List.pluck(List.pluck(plan.kernel.fields, "start"), "weight")
  local lookups, weights = Weights.emit_lookups(interface, initializer_weights, Identifiers.new({ "a", "i" }), {})
  local values =
    { interface = interface, name = interface.prefix, kernel = plan.kernel, plan = plan, timed = timed_steps }
  values.starts, values.start_lookups, values.Weights = list_initializers(interface, weights), lookups, Weights
  local step_functions = StepFunctions.new(interface.prefix, plan.target)
  values.entries = List.map(Plan.list_entries(plan), function(entry)
    return EntryWriter.new(interface, entry)
      :write(step_functions, not List.index_of(plan.split_entries, entry) and timed_steps or nil)
  end)
  values.workspaces = List.map(List.slice(Plan.list_entries(plan), 2), function(entry)
    local static_bytes = Size.to_integer(entry.workspace + entry.scratch_size)
    return { name = entry.name, known = static_bytes, bytes = interface:workspace(entry) }
  end)
  values.functions, values.tensor_list = step_functions.functions, tensor_list
  local device = plan.target.device
  values.program = device
    and device.program(
      interface,
      step_functions.functions,
      SupportHeaders.emit_math_functions(plan.target, plan.target.scalar)
    )
  return Template.render_file("kernel.c", values)
end

-- Returns the maximum workspace size over all variants, or false if it depends on run-time sizes.
local function get_max_workspace_bytes(interface, last_entry_index)
  local max_bytes = 0 ---@type integer|false
  for _, variant in ipairs(interface.variants) do
    for _, entry in ipairs(List.slice(Plan.list_entries(variant.plan), 2, last_entry_index)) do
      local static_bytes = Size.to_integer(entry.workspace + entry.scratch_size)
      max_bytes = max_bytes and static_bytes and math.max(max_bytes, static_bytes) or false
    end
  end
  return max_bytes
end

local function list_public_functions(interface)
  local functions, arguments = {}, interface.name .. "_args *a"
  local function add_functions(c_type, parameter, ...)
    for _, name in ipairs({ ... }) do
      functions[#functions + 1] = { type = c_type, name = name, parameter = parameter }
    end
  end
  local training = interface.plan.kernel.training
  add_functions("size_t", "void", "prepared_size", training and "optimizer_size", training and "gradients_size")
  add_functions("size_t", "const " .. arguments, "workspace_size", "forward_workspace_size")
  add_functions(
    "int",
    "const " .. arguments,
    "init",
    "prepare",
    "forward",
    "release",
    interface:entry("backward") and "backward"
  )
  add_functions("int", "const " .. arguments, training and "train_update")
  add_functions("int", arguments, training and "train_step", training and "train_gradients")
  return functions
end

---@param interface Interface
---@param timed_steps Step[]? See `EntryWriter:write`.
---@return table<string, string> files The contents by file name.
local function emit_kernel(interface, timed_steps)
  local plans = List.pluck(interface.variants, "plan")
  local values = { interface = interface, name = interface.name, kernel = interface.plan.kernel, Weights = Weights }
  values.targets = table.concat(List.pluck(List.pluck(plans, "target"), "name"), ",")
  values.device, values.Identifiers = interface.plan.target.device, Identifiers
  values.prepared_size = values.device and 64 or math.max(table.unpack(List.pluck(plans, "prepared_size")))
  values.workspace_size, values.forward_workspace_size =
    get_max_workspace_bytes(interface), get_max_workspace_bytes(interface, 2)
  values.tensor_list, values.tensor_count = emit_tensor_list(interface)
  local files = { [interface.name .. ".h"] = Template.render_file("kernel.h", values) }
  for _, variant in ipairs(interface.variants) do
    files[variant.prefix .. ".c"] = emit_source(variant, timed_steps, #interface.variants == 1 and values.tensor_list)
  end
  values.variants, values.functions, values.test_of =
    interface.variants, list_public_functions(interface), Targets.format_feature_test
  files[interface.name .. ".c"] = files[interface.name .. ".c"] or Template.render_file("dispatch.c", values)
  return files
end

return emit_kernel
