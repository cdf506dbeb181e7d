-- The host code of an entry point that runs on a device: its buffers, uploads, downloads and kernel launches.
local DType = require("gen.ir.dtype")
local Files = require("gen.support.files")
local GpuSchedule = require("gen.schedule.gpu.nest")
local Graph = require("gen.ir.graph")
local List = require("gen.support.list")
local Plan = require("gen.schedule.plan")
local Size = require("gen.ir.size")
local Storage = require("gen.ir.storage")
local Template = require("gen.support.template")
local stringx = require("pl.stringx")

---@class Device
local Device = {
  runtime = { "opf_device.h", "opf_device_call.h" },
  side = GpuSchedule.WORKGROUP_SIZE,
}

local LAUNCH_MAPPINGS = { map = "OPF_ITEM_EACH", reduce = "OPF_GROUP_EACH", contract = "OPF_TILE_EACH" }

---@param interface Interface
---@param functions StepFunction[]
---@param math_functions table[]
---@return string definitions The C definitions that embed the OpenCL program.
function Device.program(interface, functions, math_functions)
  local helpers = Files.read_installed("runtime/kernel/opf_scalar.h")
  local text = Template.render_file("program.cl", { helpers = helpers, maths = math_functions, functions = functions })
  local lines = List.map(stringx.splitlines(text), function(line)
    return (line:gsub('[\\"?]', "\\%0"))
  end)
  return Template.render_file(
    "program.c",
    { name = interface.name, lines = lines, functions = functions, buffers = interface.slot_count }
  )
end

local function get_buffer_slot(interface, storage)
  if not interface.slots[storage] then
    interface.slots[storage], interface.slot_count = interface.slot_count, interface.slot_count + 1
  end
  return interface.slots[storage]
end

local function get_storage(writer, tensor)
  local argument = tensor.argument
  if argument and not writer.interface.slot_offsets[argument] then
    return argument, 0
  end
  return writer:place(tensor)
end

-- Returns the C expressions for the caller's device buffer and host pointer of `storage`, and its size in bytes.
local function get_caller_memory(writer, storage)
  local interface = writer.interface
  if storage == "prepared" then
    return "NULL", "NULL", interface.plan.prepared_size
  elseif type(storage) == "string" then
    local bytes = storage == "workspace" and writer.entry.workspace or interface[storage .. "_size"]
    return "a->opencl_buffers." .. storage, "a->" .. storage, bytes
  end
  local member = interface.names[storage]
  local bytes = Size.product(storage.shape) * DType.info[storage.type].bytes
  return storage.weight and "NULL" or "a->opencl_buffers." .. member,
    storage.weight and writer.weights[storage.weight] or "a->" .. member,
    bytes
end

local function bind_buffer(writer, storage, is_read)
  local slot, name = get_buffer_slot(writer.interface, storage), writer.names:allocate(storage.name or storage)
  local text
  if storage.role == "control" or storage.role == "rate" then
    text = ("opf_control(&opf, %d, %s)"):format(slot, writer:format_pointer({ argument = storage }))
  else
    local device_buffer, host_pointer, bytes = get_caller_memory(writer, storage)
    if storage == "workspace" and is_read then
      writer.out:line("opf_buffer(&opf, %d, %s, %s);", slot, device_buffer, writer:size(bytes))
      bytes = writer.interface:entry("forward").workspace
    end
    text = is_read
        and ("opf_upload(&opf, %d, %s, %s, %s)"):format(slot, device_buffer, host_pointer, writer:size(bytes))
      or ("opf_buffer(&opf, %d, %s, %s)"):format(slot, device_buffer, writer:size(bytes))
  end
  writer.out:line("cl_mem %s = %s;", name, text)
  return name
end

---Binds the buffers, runs `write_steps`, and downloads the results for which the caller passed host memory.
---@param writer EntryWriter
---@param write_steps function
function Device.call(writer, write_steps)
  local entry, interface, storages, is_written = writer.entry, writer.interface, {}, {}
  if entry.name == "prepare" then
    writer.out:line(
      "const int opf_opened = opf_device_open(a->prepared, &%s_program, a->opencl_queue);",
      interface.name
    )
    writer:fail_if("opf_opened", "opf_opened")
  end
  writer.out:line("opf_call opf = opf_begin(a->prepared, a->opencl_queue);")
  for _, step in ipairs(Plan.list_nests(entry.steps)) do
    local written_tensors, read_tensors = Plan.list_accessed_tensors(step)
    for index, tensor in ipairs(List.concat(written_tensors, read_tensors)) do
      storages[#storages + 1] = get_storage(writer, tensor)
      is_written[storages[#storages]] = is_written[storages[#storages]] or index <= #written_tensors
    end
  end
  storages, writer.locals[GpuSchedule.WORKGROUP_SIZE] = List.unique(storages), "opf_side(&opf)"
  writer.buffers = {}
  for _, storage in ipairs(storages) do
    local skips_upload = storage == "prepared"
      or storage.role == "gradient"
      or storage == "workspace"
      or storage.role == "output"
    local is_from_forward = entry.name == "backward" and (storage == "workspace" or storage.role == "output")
    writer.buffers[storage] = bind_buffer(writer, storage, is_from_forward or not skips_upload)
  end
  write_steps()
  for _, storage in ipairs(storages) do
    local is_live_out = storage ~= "workspace" or (entry.name == "forward" and interface:entry("backward"))
    if storage.role == "const" then
      writer.out:line("opf_forget(&opf, %d);", get_buffer_slot(interface, storage))
    elseif is_written[storage] and is_live_out and storage ~= "prepared" then
      local device_buffer, host_pointer, bytes = get_caller_memory(writer, storage)
      writer.out:line(
        "opf_download(&opf, %s, %s, %s, %s);",
        writer.buffers[storage],
        device_buffer,
        host_pointer,
        writer:size(bytes)
      )
    end
  end
  writer.out:line("const int opf_status = opf_end(&opf, OPF_OK);")
  writer:fail_if("opf_status", "opf_status")
end

local function format_buffer_and_offset(writer, tensor)
  local storage, offset = get_storage(writer, tensor)
  return writer.buffers[storage] .. ", " .. writer:size(offset)
end

---@param writer EntryWriter
---@param step Step
---@param kernel_index integer The zero-based index of the step's OpenCL kernel.
---@param arguments any[] Tensors and sizes.
function Device.launch(writer, step, kernel_index, arguments)
  local argument_texts = List.map(arguments, function(argument)
    return Graph.is_tensor(argument) and ("{1, %s}"):format(format_buffer_and_offset(writer, argument))
      or ("{0, NULL, %s}"):format(writer:size(argument))
  end)
  writer.out:line(
    "opf_launch(&opf, %d, %s, %s, %d, %s);",
    kernel_index,
    LAUNCH_MAPPINGS[step.family],
    writer:size(GpuSchedule.count_workgroups(step)),
    #argument_texts,
    #argument_texts > 0 and ("(const opf_argument[]){%s}"):format(table.concat(argument_texts, ", ")) or "NULL"
  )
  if step.status then
    local error_flag = step.stores[1].tensor
    local condition = ("opf_has_failed(&opf, %s, %d)"):format(
      format_buffer_and_offset(writer, error_flag),
      Storage.count_bytes(error_flag)
    )
    writer:fail_if(condition, ("opf_end(&opf, %s)"):format(step.status))
  end
end

return Device
