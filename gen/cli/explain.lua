-- `opforge explain`
local Graph = require("gen.ir.graph")
local List = require("gen.support.list")
local Plan = require("gen.schedule.plan")
local Selection = require("gen.driver.selection")
local Size = require("gen.ir.size")
local SizePrinter = require("gen.ir.size_printer")
local StepFunctions = require("gen.codegen.step_functions")
local Storage = require("gen.ir.storage")
local estimate_work = require("gen.schedule.work_estimate")
local format_ir = require("gen.ir.printer")

---@class Explained
---@field plan Plan
---@field names table<Tensor, string> Unique, even if tensors share a name.
---@field show fun(size: Size): string Substitutes the values of --size.

local function assign_tensor_names(plan)
  local names, name_counts = {}, {}
  for _, entry in ipairs(plan.entries) do
    for _, step in ipairs(Plan.list_nests(entry.steps)) do
      for _, tensor in ipairs(List.concat(Plan.list_accessed_tensors(step))) do
        local argument = tensor.argument
        if not (names[tensor] or argument and names[argument]) then
          name_counts[tensor.name] = (name_counts[tensor.name] or 0) + 1
          names[argument or tensor] = tensor.name
            .. (name_counts[tensor.name] > 1 and "." .. name_counts[tensor.name] or "")
        end
        names[tensor] = names[argument or tensor]
      end
    end
  end
  return names
end

local function format_tensor_names(explained, tensors)
  return table.concat(
    List.map(tensors, function(tensor)
      return explained.names[tensor]
    end),
    ", "
  )
end

local function format_loops(explained, loops)
  return table.concat(
    List.map(loops, function(loop)
      local name, step = loop.variable.name, loop.step * (loop.tiles or 1)
      return loop.tiles and ("%s in blocks of %d"):format(name, step)
        or ("%s < %s%s"):format(name, explained.show(loop.variable.extent), step > 1 and " by " .. step or "")
    end),
    ", "
  )
end

local function print_step(explained, step, indent)
  local written, read = Plan.list_accessed_tensors(step)
  local operations, bytes = estimate_work(step)
  local lanes = step.vector_axis
    and step.isa
    and step.isa.lanes > 1
    and (", %d lanes along %s"):format(step.isa.lanes, step.vector_axis.name)
  print(("%s%s: %s"):format(indent, step.family, StepFunctions.describe_step(step)))
  print(
    ("%s  writes %s%s"):format(
      indent,
      format_tensor_names(explained, written),
      #read > 0 and " from " .. format_tensor_names(explained, read) or ""
    )
  )
  local loops = List.concat(step.outer or {}, step.family ~= "contract" and step.blocks or {}, step.inner or {})
  if #loops > 0 then
    print(("%s  loops %s%s"):format(indent, format_loops(explained, loops), lanes or ""))
  end
  print(("%s  %s operations, %s bytes"):format(indent, explained.show(operations), explained.show(bytes)))
end

local function print_steps(explained, steps, indent)
  for _, step in ipairs(steps) do
    if step.steps then
      local counter = step.loop.counter
      print(("%sfor %s < %s:"):format(indent, counter.name, explained.show(counter.extent)))
      print_steps(explained, step.steps, indent .. "  ")
    else
      print_step(explained, step, indent)
    end
  end
end

local function format_layout(tensor)
  local axes = Storage.list_axes(tensor)
  local transposition = #axes > 0 and axes[#axes].axis ~= #axes and (", axis %d innermost"):format(axes[#axes].axis - 1)
  return Graph.describe(tensor) .. (transposition or "") .. (tensor.halo and ", with a halo of zeros" or "")
end

local function print_memory(explained, title, steps, arena)
  local tensors = {}
  for _, step in ipairs(Plan.list_nests(steps)) do
    List.extend(tensors, List.concat(Plan.list_accessed_tensors(step)))
  end
  print("  " .. title)
  for _, tensor in ipairs(List.unique(tensors)) do
    if arena.offsets[tensor] then
      local extent_text = ("%s bytes at %s"):format(
        explained.show(Storage.count_bytes(tensor)),
        explained.show(arena.offsets[tensor])
      )
      print(("    %s: %s; %s"):format(explained.names[tensor], format_layout(tensor), extent_text))
    end
  end
end

local function print_text(explained)
  local plan = explained.plan
  print(("%s on %s"):format(plan.kernel.name, plan.target.name))
  for _, entry in ipairs(plan.entries) do
    local operations, bytes = 0, 0 ---@type Size, Size
    for _, step in ipairs(Plan.list_nests(entry.steps)) do
      local step_operations, step_bytes = estimate_work(step)
      operations, bytes = operations + step_operations, bytes + step_bytes
    end
    if #entry.steps > 0 then
      print(("\n%s: %s ALU operations, %s bytes"):format(entry.name, explained.show(operations), explained.show(bytes)))
      print_steps(explained, entry.steps, "  ")
      local size = explained.show(entry.workspace or plan.prepared_size)
      print_memory(
        explained,
        ("%s: %s bytes"):format(entry.arena and "workspace" or "prepared", size),
        entry.steps,
        entry.arena or plan.prepared
      )
      if entry.scratch and entry.scratch_size ~= 0 then
        local title = ("scratch of each thread: %s bytes"):format(explained.show(entry.scratch_size))
        print_memory(explained, title, entry.steps, entry.scratch)
      end
    end
  end
end

local function quote_dot_string(text)
  return '"' .. text:gsub('["\\]', "\\%0"):gsub("\n", "\\n") .. '"'
end

local function print_dot(explained)
  local plan, is_printed = explained.plan, {}
  print(("digraph %s {"):format(quote_dot_string(plan.kernel.name)))
  for _, entry in ipairs(plan.entries) do
    local function print_node(tensor)
      local id =
        quote_dot_string((tensor.argument and entry.name == "train_step" and "train " or "") .. explained.names[tensor])
      if not is_printed[id] then
        is_printed[id] = true
        print(("  %s [label=%s];"):format(id, quote_dot_string(tensor.name .. "\n" .. format_layout(tensor))))
      end
      return id
    end
    for index, step in ipairs(Plan.list_nests(entry.steps)) do
      local id, written, read = quote_dot_string(entry.name .. " " .. index), Plan.list_accessed_tensors(step)
      local label = ("%s: %s\n%s"):format(entry.name, step.family, StepFunctions.describe_step(step):gsub("; ", "\n"))
      print(("  %s [shape=box, label=%s];"):format(id, quote_dot_string(label)))
      for _, tensor in ipairs(read) do
        print(("  %s -> %s;"):format(print_node(tensor), id))
      end
      for _, tensor in ipairs(written) do
        print(("  %s -> %s;"):format(id, print_node(tensor)))
      end
    end
  end
  print("}")
end

---@param options Options
local function dump_ir(options)
  local previous_text
  Selection.compile_kernels(options, nil, function(pass_name, form, ir)
    local text = format_ir(form, ir)
    io.write(
      text == previous_text and ("== %s: unchanged\n"):format(pass_name) or ("== %s\n%s"):format(pass_name, text)
    )
    previous_text = text
  end)
end

---@param options Options
local function run_explain(options)
  if options.dump_ir then
    return dump_ir(options)
  end
  local values = Selection.index_by_name(options.size, "--size")
  local function format_size(size)
    local function substitute_sizes(dynamic_size)
      return Size.map(dynamic_size, function(atom)
        return atom.value and substitute_sizes(atom.value) or atom.kind == "symbol" and values[atom.name] or nil
      end)
    end
    return SizePrinter.format_for_message(substitute_sizes(size))
  end
  for _, selected in ipairs(Selection.compile_kernels(options)) do
    local plan = selected.interface.plan
    local print_plan = options.dot and print_dot or print_text
    print_plan({ plan = plan, names = assign_tensor_names(plan), show = format_size })
  end
end

return run_explain
