-- Emits the calls of an entry point's steps, and the loops around them. Parallel work is emitted as a task: a function
-- that receives the entry point's variables in a frame struct.
local CodeWriter = require("gen.support.code_writer")
local Graph = require("gen.ir.graph")
local Identifiers = require("gen.support.identifiers")
local List = require("gen.support.list")
local Parallelize = require("gen.schedule.parallelize")
local Size = require("gen.ir.size")
local SizePrinter = require("gen.ir.size_printer")
local StepFunctions = require("gen.codegen.step_functions")

---@class Sequence
---@field writer EntryWriter
---@field functions StepFunctions
---@field timed Step[]?
---@field tasks {name: string, body: string}[] Each task follows the tasks that it launches.
---@field written table<Step, any[]>
---@field comment string? The most recently emitted step comment.

-- Entry points share steps, and generating a step's code is expensive. This caches the results of `StepFunctions:add`,
-- by `StepFunctions` instance and step.
local CALL_CACHE = setmetatable({}, { __mode = "k" })

local write_steps

local function write_loop(state, step)
  local writer, loop = state.writer, step.loop
  local counter, trip_count = writer:variable(loop.counter, "int64_t"), writer:size(loop.counter.extent)
  local first, limit = "0", trip_count
  if step.is_shared then
    writer.out:line("%s = f.slot += (int64_t)part;", writer:variable(loop.slot, "int64_t"))
    writer.out:line("f.threads = parts > 1 ? 1 : f.threads;")
    first, limit = ("opf_share(%s, (int64_t)part, parts)"):format(trip_count), "limit"
    writer.out:line("const int64_t limit = opf_share(%s, (int64_t)part + 1, parts);", trip_count)
  end
  writer.out:block(("for (%s = %s; %s < %s; %s++)"):format(counter, first, counter, limit, counter), function()
    write_steps(state, step.steps)
  end)
end

local function write_task(state, step, write)
  local writer, outer_out = state.writer, state.writer.out
  writer.out = CodeWriter.new()
  write(state, step)
  local name = ("%s_%s_task_%d"):format(writer.interface.prefix, writer.entry.name, #state.tasks + 1)
  table.insert(state.tasks, { name = name, body = writer.out:text() })
  writer.out = outer_out
  local parallel_condition = step.loop and step.loop.counter.extent - 2 or step.parallel_condition
  local has_parallel_steps = step.loop and #List.pluck(step.steps, "is_shared") > 0
  local part_count = has_parallel_steps
      and ("opf_band_parts(%s, f.threads)"):format(writer:size(step.loop.counter.extent))
    or Size.is_provable(parallel_condition) and "f.threads"
    or SizePrinter.format_condition(parallel_condition, writer:create_namer(), "opf_") .. " ? f.threads : 1"
  outer_out:line("f.parts = %s;", part_count)
  outer_out:line("opf_run(a->parallel_for, a->pool, %s, &f, f.parts);", name)
end

local function write_call(state, step)
  local writer = state.writer
  local step_function, arguments = table.unpack(state.written[step] or { state.functions:add(step) })
  state.written[step] = { step_function, arguments }
  local device = writer.interface.plan.target.device
  local function write_direct_call()
    local argument_texts = List.map(arguments, function(argument)
      return Graph.is_tensor(argument) and writer:format_pointer(argument) or writer:size(argument)
    end)
    writer.out:line("%s(%s);", step_function.name, table.concat(argument_texts, ", "))
  end
  if device then
    device.launch(writer, step, step_function.number, arguments)
  elseif List.index_of(arguments, Parallelize.THREAD_INDEX) then
    write_task(state, step, write_direct_call)
  else
    write_direct_call()
  end
end

local function write_step(state, step)
  local writer = state.writer
  local comment = not step.loop and Identifiers.escape_comment(StepFunctions.describe_step(step)) or nil
  if comment and comment ~= state.comment then
    writer.out:line("%s", comment)
  end
  state.comment = comment
  local write = not step.loop and write_call or step.is_shared and write_task or write_loop
  write(state, step, write_loop)
  if step.status and not writer.interface.plan.target.device then
    writer:fail_if("*" .. writer:format_pointer(step.stores[1].tensor) .. " > 0", step.status)
  end
  if state.timed and not step.loop then
    if writer.interface.plan.target.device then
      writer.out:line("clFinish(opf.device->queue);")
    end
    writer.out:line("%sopf_step_done(%d);", step.execution_scope.loop and "if (f.slot == 0) " or "", #state.timed)
    table.insert(state.timed, step)
  end
end

function write_steps(state, steps)
  local first, writer = 1, state.writer
  while steps[first] do
    local last, required_by = first, steps[first].execution_scope.needs
    while steps[last + 1] and steps[last + 1].execution_scope.needs == required_by do
      last = last + 1
    end
    local function write_group()
      for _, step in ipairs(List.slice(steps, first, last)) do
        write_step(state, step)
      end
    end
    local is_conditional = steps[first].execution_scope.is_optional or not steps[first].execution_scope.loop
    local conditions = List.map(is_conditional and required_by or {}, function(argument)
      return writer:format_is_provided(writer.interface.names[argument])
    end)
    if #conditions == 0 then
      write_group()
    else
      writer.out:block(("if (%s)"):format(table.concat(conditions, " || ")), write_group)
    end
    first = last + 1
  end
end

---@param writer EntryWriter
---@param functions StepFunctions
---@param timed_steps Step[]? Collects the steps, each of which then reports to `opf_step_done`.
---@return {name: string, body: string}[] tasks
local function write_step_calls(writer, functions, timed_steps)
  local state = { writer = writer, functions = functions, timed = timed_steps, tasks = {} }
  CALL_CACHE[functions] = CALL_CACHE[functions] or {}
  state.written = CALL_CACHE[functions]
  writer.locals[Parallelize.THREAD_INDEX], writer.locals[Parallelize.THREAD_COUNT] = "(int64_t)part", "parts"
  write_steps(state, writer.entry.steps)
  return state.tasks
end

return write_step_calls
