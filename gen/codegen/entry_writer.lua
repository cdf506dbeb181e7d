-- The body of an entry point: checks of its arguments, and then a call for each step.
local CallOrder = require("gen.codegen.call_order")
local CodeWriter = require("gen.support.code_writer")
local DType = require("gen.ir.dtype")
local Identifiers = require("gen.support.identifiers")
local Interface = require("gen.codegen.interface")
local List = require("gen.support.list")
local Plan = require("gen.schedule.plan")
local Size = require("gen.ir.size")
local SizePrinter = require("gen.ir.size_printer")
local Storage = require("gen.ir.storage")
local Weights = require("gen.codegen.weights")
local format_literal = require("gen.codegen.literal")
local write_step_calls = require("gen.codegen.step_calls")

---@class EntryWriter
---@field interface Interface
---@field entry Entry
---@field out CodeWriter
---@field buffers table<KernelArgument|string, string> On a device: the name of the `cl_mem` variable of each buffer.
---@field names Identifiers
---@field weights table<Weight, string>
---@field locals table<table, string>
---@field private quotients CodeWriter? Receives the loop-invariant divisions, which are hoisted before the steps.
---@field private frame string[] The declarations of the frame struct's members.
local EntryWriter = {}
EntryWriter.__index = EntryWriter

---@param interface Interface
---@param entry Entry
---@return EntryWriter
function EntryWriter.new(interface, entry)
  local names = Identifiers.new({ "a", "f", "memset", "threads", "parts", "slot", "opf" })
  return setmetatable(
    { interface = interface, entry = entry, out = CodeWriter.new(), names = names, locals = {}, frame = {} },
    EntryWriter
  )
end

---@param object {name: string}
---@param c_type string
---@return string variable A member of the entry point's frame.
function EntryWriter:variable(object, c_type)
  if not self.locals[object] then
    local name = self.names:allocate(object.name)
    self.locals[object] = "f." .. name
    table.insert(self.frame, ("%s%s%s"):format(c_type, c_type:find("%*$") and "" or " ", name))
  end
  return self.locals[object]
end

---@private
---@param atom Polynomial
---@return string? variable
function EntryWriter:quotient(atom)
  local is_loop_invariant = (atom.kind == "div" or atom.kind == "mod")
    and not (Size.to_integer(atom.operands[2]) or next(atom.uses))
    and List.all(Size.find_atoms(atom, "symbol"), function(symbol)
      return self.interface.names[symbol]
    end)
  if is_loop_invariant and not self.locals[atom] then
    local operands = List.map(atom.operands, function(operand)
      return self:size(operand)
    end)
    self.locals[atom] = self:variable({ name = "quotient" }, "int64_t")
    self.quotients:line("%s = opf_%s(%s);", self.locals[atom], atom.kind, table.concat(operands, ", "))
  end
  return self.locals[atom]
end

---@return AtomNamer
function EntryWriter:create_namer()
  local namer = self.interface:create_namer(function(atom)
    return atom.value and self:size(atom.value) or self.locals[atom]
  end)
  return function(atom)
    return namer(atom) or self.quotients and self:quotient(atom)
  end
end

---@param size Size
---@return string
function EntryWriter:size(size)
  return SizePrinter.format(size, self:create_namer(), "opf_")
end

---@param tensor Tensor
---@return string buffer, Size offset The buffer is `workspace`, `prepared_offset`, `optimizer` or `gradients`.
function EntryWriter:place(tensor)
  local interface = self.interface
  local prepared_offset, slot_offset = interface.plan.prepared.offsets[tensor], interface.slot_offsets[tensor.argument]
  return slot_offset and tensor.argument.role or prepared_offset and "prepared" or "workspace",
    slot_offset or prepared_offset or self.entry.arena.offsets[tensor] or Plan.get_scratch_offset(self.entry, tensor)
end

---@param tensor Tensor
---@return string
function EntryWriter:format_pointer(tensor)
  local argument = tensor.argument
  if argument and argument.role == "control" then
    return "(const int64_t *)&a->" .. argument.name
  elseif argument and argument.weight then
    return self.weights[argument.weight]
  elseif argument and not self.interface.slot_offsets[argument] then
    return argument.role == "rate" and "&" .. self.locals[argument]
      or self.locals[argument]
      or "a->" .. self.interface.names[argument]
  end
  local buffer, offset = self:place(tensor)
  return ("(%s *)opf_at(a->%s, %s)"):format(DType.info[tensor.type].c, buffer, self:size(offset))
end

---@param member string
---@return string condition
function EntryWriter:format_is_provided(member)
  local has_buffer = self.interface.plan.target.device and member ~= "prepared"
  return has_buffer and ("(a->%s || a->opencl_buffers.%s)"):format(member, member) or "a->" .. member
end

---Emits checks that reject null pointers that the steps would dereference, and a workspace that is too small.
---@return KernelArgument[] used_arguments
function EntryWriter:check_arguments()
  local device = self.interface.plan.target.device
  local tensors, null_checks, used_arguments = {}, { device and "!a->prepared" }, {}
  for _, step in ipairs(Plan.list_nests(self.entry.steps)) do
    List.extend(tensors, List.concat(Plan.list_accessed_tensors(step)))
  end
  for _, tensor in ipairs(List.unique(tensors)) do
    local argument = tensor.argument
    used_arguments[#used_arguments + 1] = argument
    if not argument or self.interface.slot_offsets[argument] then
      null_checks[#null_checks + 1] = "!" .. self:format_is_provided((self:place(tensor)))
    elseif argument.role == "seed" then
      null_checks[#null_checks + 1] = not device
          and ("(!a->%s && !a->workspace)"):format(self.interface.names[argument])
        or nil
    elseif
      argument.role ~= "gradient"
      and argument.role ~= "rate"
      and argument.role ~= "control"
      and not argument.weight
    then
      local count, null_check =
        Size.product(argument.shape), "!" .. self:format_is_provided(self.interface.names[argument])
      null_checks[#null_checks + 1] = count ~= 0
          and (Size.to_integer(count) and null_check or ("(%s && %s != 0)"):format(null_check, self:size(count)))
        or nil
    end
  end
  if #null_checks > 0 then
    self:fail_if(table.concat(List.unique(null_checks), " || "), "OPF_NULL_POINTER")
  end
  local infers_capacity = self.interface:infers_capacity()
  local capacity = infers_capacity and "opf_capacity" or "a->workspace_size"
  if infers_capacity and self.entry.workspace then
    self.out:line("const size_t opf_capacity = %s_workspace_capacity(a);", self.interface.prefix)
  elseif infers_capacity then
    self.out:line("%s_workspace_capacity(a);", self.interface.prefix)
  end
  if self.entry.workspace then
    self:fail_if(
      ("%s && %s < (size_t)(%s)"):format(capacity, capacity, self.interface:workspace(self.entry)),
      "OPF_SMALL_WORKSPACE"
    )
  end
  CallOrder.write_checks(self)
  return List.unique(used_arguments)
end

---@param condition string
---@param status string
function EntryWriter:fail_if(condition, status)
  self.out:block(("if (%s)"):format(condition), function()
    self.out:line("return %s;", status)
  end)
end

---@private
---@param argument KernelArgument
function EntryWriter:bind_default(argument)
  local member = "a->" .. (self.interface.names[argument] or "lr")
  if argument.role == "rate" then
    self.out:line(
      "%s = %s ? *%s : %s;",
      self:variable(argument, "double"),
      member,
      member,
      format_literal("f64", self.interface.plan.kernel.training.default_rate)
    )
  elseif argument.role == "seed" and not self.interface.plan.target.device then
    local zeros = self.entry.zeros[argument]
    local name = self:variable(argument, ("const %s *"):format(DType.info[argument.type].c))
    local memset_call = ("memset(%s, 0, (size_t)(%s))"):format(
      self:format_pointer(zeros),
      self:size(Storage.count_bytes(zeros))
    )
    self.out:line("%s = %s ? %s : %s;", name, member, member, memset_call)
  end
end

---@param functions StepFunctions
---@param timed_steps Step[]? Collects the steps, each of which then reports to `opf_step_done`.
---@return {name: string, checks: string, body: string, tasks: table[], frame: string[]}
function EntryWriter:write(functions, timed_steps)
  local used_arguments = self:check_arguments()
  local checks = self.out:text()
  self.out = CodeWriter.new()
  for _, argument in ipairs(used_arguments) do
    self:bind_default(argument)
  end
  local lookups
  lookups, self.weights = Weights.emit_lookups(
    self.interface,
    Interface.list_weights(self.entry),
    self.names,
    self.interface.plan.kernel.graph.folded_weights
  )
  self.out.lines[#self.out.lines + 1] = lookups ~= "" and lookups:sub(1, -2) or nil
  -- A task can access only the variables in the frame.
  for _, weight in ipairs(self.entry.name ~= "prepare" and List.unique(Interface.list_weights(self.entry)) or {}) do
    local member = self:variable(weight, ("const %s *"):format(DType.info[weight.type].c))
    self.out:line("%s = %s;", member, self.weights[weight])
    self.weights[weight] = member
  end
  local device, tasks = self.interface.plan.target.device, {}
  CallOrder.write_stamps(self, function()
    if device then
      device.call(self, function()
        write_step_calls(self, functions, timed_steps)
      end)
    else
      self.quotients, self.out = self.out, CodeWriter.new()
      tasks = write_step_calls(self, functions, timed_steps)
      self.out.lines = List.concat(self.quotients.lines, self.out.lines)
    end
  end)
  return { name = self.entry.name, checks = checks, body = self.out:text(), tasks = tasks, frame = self.frame }
end

return EntryWriter
