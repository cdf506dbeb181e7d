-- The checks by which an entry point rejects a missing `prepare` or `forward`. runtime/kernel/opf_call_order.h has
-- their run-time part.
local List = require("gen.support.list")
local Plan = require("gen.schedule.plan")
local hash_text = require("gen.support.hash")

local CallOrder = {}

-- The stamp is odd, so it never equals 0, the value of a cleared stamp.
local function format_stamp(interface, buffer)
  local hash = hash_text(("%s %s %s"):format(buffer, interface.plan.target.name, interface.name))
  return ("UINT64_C(0x%016x)"):format(hash | 1)
end

-- The layout of a workspace depends on the run-time sizes.
local function format_workspace_stamp(interface)
  local stamp = format_stamp(interface, "workspace")
  for _, size in ipairs(interface.plan.kernel.sizes) do
    stamp = ("opf_mix(%s + (uint64_t)%s)"):format(stamp, interface:size(size))
  end
  return stamp
end

local function reads_prepared(plan, entry)
  return List.find(Plan.list_nests(entry.steps), function(step)
    return List.find(select(2, Plan.list_accessed_tensors(step)), function(tensor)
      return plan.prepared.offsets[tensor]
    end)
  end)
end

---@param writer EntryWriter
function CallOrder.write_checks(writer)
  local interface, entry = writer.interface, writer.entry
  local device = interface.plan.target.device
  if entry.name ~= "prepare" and (device or reads_prepared(interface.plan, entry)) then
    writer:fail_if(("opf_lacks_stamp(a->prepared, %s)"):format(format_stamp(interface, "prepared")), "OPF_NOT_PREPARED")
  end
  if entry.name == "backward" and interface.checks_calls then
    local condition_format = device
        and "opf_device_lacks_stamp(a->prepared, a->opencl_buffers.workspace, a->workspace, %s)"
      or "opf_lacks_stamp(a->workspace, %s)"
    writer:fail_if(condition_format:format(format_workspace_stamp(interface)), "OPF_NO_FORWARD")
  end
end

---Runs `write_steps` between clearing the stamp of the buffer that they overwrite and, on success, writing it.
---@param writer EntryWriter
---@param write_steps function
function CallOrder.write_stamps(writer, write_steps)
  local interface, name = writer.interface, writer.entry.name
  local device = interface.plan.target.device
  local format, stamp
  if name == "prepare" and (device or #writer.entry.steps > 0) then
    format, stamp = "opf_write_stamp(a->prepared, %s);", format_stamp(interface, "prepared")
  elseif name ~= "prepare" and name ~= "backward" and interface:entry("backward") and interface.checks_calls then
    format = device and "opf_device_write_stamp(a->prepared, a->opencl_buffers.workspace, a->workspace, %s);"
      or "opf_write_stamp(a->workspace, %s);"
    stamp = name == "forward" and format_workspace_stamp(interface)
    -- A training entry point without intermediate tensors does not modify the workspace.
    format = (stamp or next(writer.entry.arena.offsets) or writer.entry.scratch_size ~= 0) and format
  end
  -- If no step of `prepare` can fail, its stamp is not cleared: other threads may keep using a device's `prepared`
  -- buffer while `prepare` runs again.
  if format and (name ~= "prepare" or #List.pluck(writer.entry.steps, "status") > 0) then
    writer.out:line(format, "0")
  end
  write_steps()
  if format and stamp then
    writer.out:line(format, stamp)
  end
end

return CallOrder
