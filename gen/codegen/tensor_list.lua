-- Emits the function that describes a kernel's tensors to its caller. It is the same for every CPU target.
local Identifiers = require("gen.support.identifiers")
local List = require("gen.support.list")
local Size = require("gen.ir.size")
local Template = require("gen.support.template")

local ROLES = { seed = "GRADIENT", gradients = "GRADIENT" }

local function get_tensor_name(argument)
  if argument.role == "optimizer" then
    return "optimizer." .. (argument.of and argument.of.name .. "." .. argument.optimizer_state_name or argument.name)
  elseif argument.role == "gradients" then
    return "gradients." .. argument.of.name
  end
  return (argument.role == "control" and "control." or "") .. argument.name
end

local function create_row(interface, argument)
  local name, offset = get_tensor_name(argument), interface.slot_offsets[argument]
  return {
    bytes = #name,
    name = Identifiers.quote_string(name),
    role = ROLES[argument.role] or argument.role:upper(),
    type = argument.type:upper(),
    member = offset and argument.role or interface.names[argument] or argument.name,
    offset = offset or 0,
    shape = argument.shape,
    has_member = interface.names[argument] ~= nil,
    is_control = argument.role == "control",
  }
end

---@param interface Interface
---@return string? source, integer? count Both are nil if the tensors are strided views, as in libopforge.
local function emit_tensor_list(interface)
  local kernel = interface.plan.kernel
  if #List.pluck(kernel.fields, "strides") > 0 then
    return nil, nil
  end
  local training = kernel.training or { slots = {}, gradients = {} }
  local gradients = List.filter(training.gradients, function(gradient)
    return gradient.of
  end)
  local controls = { kernel.graph.controls.seed.argument, kernel.graph.controls.step.argument }
  local rows = List.map(List.concat(kernel.fields, gradients, training.slots, controls), function(argument)
    return create_row(interface, argument)
  end)
  local values = { interface = interface, name = interface.name, rows = rows, Size = Size, longest = 0, rank = 1 }
  for _, row in ipairs(rows) do
    values.longest, values.rank = math.max(values.longest, row.bytes), math.max(values.rank, #row.shape)
  end
  return Template.render_file("tensors.c", values):sub(1, -2), #rows
end

return emit_tensor_list
