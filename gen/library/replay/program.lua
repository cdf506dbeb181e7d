-- Serializes a kernel, at the sizes of one run, as the text that runtime/host/calls reads. Tensors are numbered slots,
-- of which the kernel's arguments come first.
local DType = require("gen.ir.dtype")
local Expr = require("gen.ir.expr")
local Graph = require("gen.ir.graph")
local Harness = require("gen.codegen.harness")
local List = require("gen.support.list")
local Reducers = require("gen.ir.reducers")
local Size = require("gen.ir.size")
local Value = require("gen.frontend.elaborate.value")
local Walk = require("gen.ir.walk")
local order_calls = require("gen.library.replay.call_sequence")
local serialize_statement = require("gen.library.replay.statement")

---@class ReplayRun
---@field kernel Kernel
---@field symbols table<Polynomial, integer>
---@field size_of fun(size: Size): integer
---@field shape_of fun(tensor: {shape: Size[]}): integer[]

---An instruction that `bench` reports on.
---@class TimedStep
---@field entry string
---@field family "call"|"formula"|"copy"
---@field name string
---@field rounds integer The iteration count.
---@field operations integer? Per iteration. For a call, the library counts them.
---@field bytes integer?

---@class ProgramWriter
---@field run ReplayRun
---@field order CallOrder
---@field slots string[] The declaration of each slot.
---@field slot_numbers table<Tensor|KernelArgument, integer>
---@field is_temporary table<integer, true>
---@field optimizer_size integer
---@field steps TimedStep[]
---@field entry {name: string, groups: table[], made: table<integer, true>} The current entry point.
---@field group {lines: string[], slots: integer[]} The instructions of the current tensor or scan.
---@field rounds integer
local Writer = {}
Writer.__index = Writer

local ALIGNMENT = 64

local function format_blob(bytes)
  return #bytes .. ":" .. bytes
end

local function format_list(items)
  return #items .. " " .. table.concat(items, " ")
end

local function format_option(type_name, value)
  if Value.is_list(value) then
    return format_list(List.map(value, function(item)
      return format_option(type_name:sub(1, -2), item)
    end))
  elseif type_name == "bool" then
    return Value.to_boolean(value) and "1" or "0"
  end
  return type_name == "string" and format_blob(value) or (type_name == "int" and "%d" or "%a"):format(value)
end

---@param tensor Tensor
---@return Tensor?
local function get_copy_source(tensor)
  local statement = tensor.statement
  local source = statement and not statement.reducer and statement.body.tensor or nil
  local is_copy = statement
    and source
    and List.equals(statement.body.sizes, statement.index)
    and List.equals(source.shape, tensor.shape)
    and Graph.has_identity_index(statement)
  return is_copy and source or nil
end

function Writer:get_byte_count(tensor)
  return assert(Size.to_integer(Size.product(self.run.shape_of(tensor)))) * DType.info[tensor.type].bytes
end

function Writer:declare(prototype, storage)
  table.insert(self.slots, ("%s %s %s"):format(prototype.type, format_list(self.run.shape_of(prototype)), storage))
  self.is_temporary[#self.slots - 1] = storage == "temporary" or nil
  return #self.slots - 1
end

function Writer:assign_storage(argument)
  if argument.role == "optimizer" then
    local offset = self.optimizer_size
    self.optimizer_size = offset + (self:get_byte_count(argument) + ALIGNMENT - 1) // ALIGNMENT * ALIGNMENT
    return "optimizer " .. offset
  elseif argument.role == "control" then
    return argument.name
  end
  return "data "
    .. format_blob(argument.weight and argument.weight.bytes or string.pack("d", self.run.kernel.training.default_rate))
end

---Returns the tensor whose memory `tensor` aliases: a copy that need not be materialized is elided.
function Writer:original(tensor)
  while not (tensor.is_materialized or self.order.options[tensor.library_call]) and get_copy_source(tensor) do
    tensor = assert(get_copy_source(tensor))
  end
  return tensor
end

function Writer:slot(tensor)
  tensor = self:original(tensor.update_target or tensor)
  local key = tensor.argument or tensor
  self.slot_numbers[key] = self.slot_numbers[key]
    or self:declare(tensor, tensor.argument and self:assign_storage(tensor.argument) or "temporary")
  table.insert(self.group.slots, self.slot_numbers[key])
  return self.slot_numbers[key]
end

function Writer:line(format, ...)
  table.insert(self.group.lines, format:format(...))
end

---@return integer step_index The index under which the step's time is reported.
function Writer:step(family, name, origin, operations, bytes)
  table.insert(self.steps, {
    entry = self.entry.name,
    family = family,
    name = origin and ("%s: %s"):format(name, origin) or name,
    rounds = self.rounds,
    operations = operations,
    bytes = bytes,
  })
  return #self.steps - 1
end

function Writer:made(tensor)
  self.entry.made[self:slot(tensor)] = true
  return self:slot(tensor)
end

function Writer:call(call)
  local forward, is_live = call.forward or call, self.order.is_live
  local sources = List.map(call.sources, function(source, index)
    -- Passing the live forward results saves the backward pass from recomputing them.
    source = source or call.forward and forward.targets[index - #forward.sources]
    return is_live[source] and self:slot(source) or -1
  end)
  local targets = List.map(call.targets, function(target)
    return is_live[target] and self:made(target) or -1
  end)
  local options = List.map(self.order.options[call] --[[@as table]], function(option)
    return option.name .. " " .. format_option(option.type, option.value)
  end)
  self:line(
    "call %d %s %s %d %s %s %s",
    self:step("call", call.op.name .. (call.forward and "_backward" or ""), call.origin),
    call.op.name,
    call.forward and "backward" or "forward",
    forward.draws or 0,
    format_list(sources),
    format_list(targets),
    format_list(options)
  )
end

function Writer:statement(statement, target)
  local bytes, is_counted = 0, {}
  local text, operations = serialize_statement(self.run, statement, target, function(tensor)
    bytes, is_counted[tensor] = bytes + (is_counted[tensor] and 0 or self:get_byte_count(tensor)), true
    return self:slot(tensor)
  end)
  self:line("formula %d %s", self:step("formula", target.name, target.origin, operations, bytes), text)
end

function Writer:fill(target, index, value)
  self:statement(
    { parallel_axes = List.filter(index, Size.is_variable), reduction_axes = {}, index = index, body = value },
    target
  )
end

function Writer:compute(tensor)
  local statement, source = tensor.statement, get_copy_source(tensor)
  if self.is_temporary[self:slot(tensor)] and not (tensor.update_target or tensor.role == "stack") then
    self:line("new %d", self:made(tensor))
  end
  if source and self:slot(source) ~= self:slot(tensor) then
    local step = self:step("copy", tensor.name, tensor.origin, 0, 2 * self:get_byte_count(tensor))
    self:line("copy %d %d %d", step, self:slot(tensor), self:slot(source))
  elseif not source then
    if statement.start then
      self:fill(tensor, statement.start.index, statement.start.value)
    elseif statement.reducer and not statement.along then
      self:fill(tensor, Graph.create_indices(tensor.shape), Reducers.get_identity(statement.reducer, tensor.type))
    end
    self:statement(statement, tensor)
  end
  if tensor.status then
    self:line("check %d %s", self:slot(tensor), tensor.status)
  end
end

function Writer:scan(loop)
  local members, lines = self.order.members[loop] or {}, self.group.lines
  for _, member in ipairs(members) do
    if member.role == "stack" then
      self:line("new %d", self:made(member))
    end
  end
  self.group.lines, self.rounds = {}, self.run.size_of(loop.counter.extent)
  for _, member in ipairs(members) do
    self:tensor(member)
  end
  lines[#lines + 1] = ("scan %d %d\n%s"):format(self.rounds, #self.group.lines, table.concat(self.group.lines, "\n"))
  self.group.lines, self.rounds = lines, 1
end

function Writer:tensor(tensor)
  if tensor.op then
    self:call(tensor)
  elseif tensor.role == "end" then
    self:scan(tensor.loop)
  elseif tensor.statement and not self.order.options[tensor.library_call] and self:original(tensor) == tensor then
    self:compute(tensor)
  end
end

function Writer:start(argument, argument_index)
  local initializer = argument.start or argument.role == "state" and { kind = "constant", value = 0 }
  local index, weight = Graph.create_indices(argument.shape), initializer and initializer.weight
  if weight then
    local stored = Graph.create_placeholder(weight)
    stored.argument =
      { name = argument.name, role = "const", type = weight.type, shape = weight.shape, weight = weight }
    self:fill(argument.tensor, index, Expr.cast(Expr.load(stored, index), argument.type))
  elseif initializer and initializer.kind == "constant" then
    self:fill(argument.tensor, index, Expr.const(argument.type, initializer.value))
  elseif initializer then
    self:line("draw %d %s %a", argument_index - 1, initializer.kind, initializer.value)
  end
end

function Writer:write_entry(name, items, write)
  self.entry = { name = name, groups = {}, made = {} }
  for index, item in ipairs(items) do
    self.group = { lines = {}, slots = {} }
    write(self, item, index)
    table.insert(self.entry.groups, self.group)
  end
  return self.entry
end

-- Aliases the results of calls to output arguments, so that a call writes directly to the caller's memory.
function Writer:alias_outputs()
  local kernel = self.run.kernel
  for _, write in ipairs(List.concat(kernel.forward, kernel.backward or {}, (kernel.training or {}).writes or {})) do
    local source = write.argument and self:original(get_copy_source(write))
    local pass = self.order.pass_by_tensor[source]
    if
      source
      and self.order.options[source.library_call]
      and (not pass or pass == self.order.pass_by_tensor[write])
    then
      self.slot_numbers[source] = self.slot_numbers[source] or self.slot_numbers[write.argument]
    end
  end
end

-- A temporary is released after its last use, unless another entry point reads it.
function Writer:format_entries(entries)
  local is_shared = {}
  for _, entry in ipairs(entries) do
    for _, group in ipairs(entry.groups) do
      for _, slot in ipairs(group.slots) do
        is_shared[slot] = is_shared[slot] or not entry.made[slot]
      end
    end
  end
  return List.map(entries, function(entry)
    local is_released, lines = {}, {}
    for index = #entry.groups, 1, -1 do
      local group = entry.groups[index]
      for _, slot in ipairs(group.slots) do
        if self.is_temporary[slot] and not (is_shared[slot] or is_released[slot]) then
          is_released[slot], group.lines[#group.lines + 1] = true, "release " .. slot
        end
      end
    end
    for _, group in ipairs(entry.groups) do
      List.extend(lines, group.lines)
    end
    return ("%s %d\n%s"):format(entry.name, #lines, table.concat(lines, "\n"))
  end)
end

local function create_run(kernel, sizes)
  local run = { kernel = kernel, symbols = {} }
  for _, size in ipairs(kernel.sizes) do
    run.symbols[size] = sizes[size.name]
  end
  function run.size_of(size)
    return Size.to_integer(size) or assert(Size.to_integer(Walk.substitute_size(size, run.symbols)))
  end
  function run.shape_of(tensor)
    return List.map(tensor.shape, run.size_of)
  end
  return run
end

---@param name string
---@param kernel Kernel
---@param sizes table<string, integer>
---@param thread_count integer
---@return string text
---@return TimedStep[] steps
local function serialize_program(name, kernel, sizes, thread_count)
  local run = create_run(kernel, sizes)
  local writer =
    setmetatable({ run = run, order = order_calls(run), slots = {}, slot_numbers = {}, steps = {} }, Writer)
  writer.is_temporary, writer.optimizer_size, writer.rounds = {}, 0, 1
  local argument_lines = List.map(Harness.describe_arguments(kernel), function(description, index)
    local argument = kernel.fields[index]
    writer.slot_numbers[argument] = writer:declare(argument, "field")
    return ("%s %s %s %d %a %d"):format(
      format_blob(argument.name),
      argument.role,
      description.bound,
      description.of,
      description.spread,
      description.is_stopped
    )
  end)
  writer:alias_outputs()
  local entries = { writer:write_entry("init", kernel.fields, Writer.start) }
  for _, entry in ipairs(writer.order.entries) do
    entries[#entries + 1] = writer:write_entry(entry.name, entry.tensors, Writer.tensor)
  end
  local lines =
    { ("%s %d %d %d %d"):format(format_blob(name), #kernel.sizes, thread_count, writer.optimizer_size, #writer.steps) }
  for _, section in ipairs({ writer.slots, argument_lines, writer:format_entries(entries) }) do
    List.extend(lines, List.concat({ #section }, section))
  end
  return table.concat(lines, "\n") .. "\n", writer.steps
end

return serialize_program
