-- Runs a kernel on the inputs of its golden, and compares the results.
local Build = require("gen.driver.build")
local Contents = require("gen.golden.contents")
local Files = require("gen.support.files")
local List = require("gen.support.list")
local Selection = require("gen.driver.selection")
local StoredTensor = require("gen.golden.stored_tensor")
local path = require("pl.path")

local Numbers = {}

local function find_matching_tensor(tensors, tensor)
  return (
    List.find(tensors, function(other)
      return other.stage == tensor.stage and other.name == tensor.name
    end)
  )
end

local function get_sizes(golden)
  return Selection.index_by_name(List.concat(golden.dim, golden.size), "size")
end

local function get_slots(golden, kernel)
  return Contents.list_slots(kernel, get_sizes(golden), (golden.steps or 0) > 0)
end

---@param golden Golden
---@param kernel Kernel
---@return string? reason Why `golden` is incompatible with `kernel`; nil if it is compatible.
function Numbers.find_mismatch(golden, kernel)
  local sizes = get_sizes(golden)
  for _, size in ipairs(kernel.sizes) do
    if not sizes[size.name] then
      return ("it has no size '%s'"):format(size.name)
    end
  end
  local violated_constraint = Selection.find_unmet_requirement(kernel, sizes)
  if violated_constraint then
    return ("the kernel no longer accepts its sizes (%s)"):format(violated_constraint.message)
  elseif (not golden.steps) ~= not kernel.training then
    return golden.steps and "the kernel no longer trains" or "it was recorded without training"
  end
  local slots = get_slots(golden, kernel)
  for _, slot in ipairs(slots) do
    local tensor = find_matching_tensor(golden.tensors, slot)
    if not tensor then
      return ("it has no %s"):format(StoredTensor.format_name(slot))
    elseif StoredTensor.format_declaration(tensor) ~= StoredTensor.format_declaration(slot) then
      return ("%s was %s, and is now %s"):format(
        StoredTensor.format_name(slot),
        StoredTensor.format_declaration(tensor),
        StoredTensor.format_declaration(slot)
      )
    end
  end
  local removed_tensor = List.find(golden.tensors, function(tensor)
    return not find_matching_tensor(slots, tensor)
  end)
  return removed_tensor and ("the kernel no longer has %s"):format(StoredTensor.format_name(removed_tensor))
end

---@param golden Golden Must be compatible with the kernel of `interface`.
---@param interface Interface
---@param options Options
---@return string[] reports One for each tensor that differs.
function Numbers.compare(golden, interface, options)
  local kernel, reports = interface.plan.kernel, {}
  local build <close> = Build.new()
  build:load("run", { interface }, options)
  local function for_each_tensor(stage, callback)
    for _, slot in ipairs(get_slots(golden, kernel)) do
      if slot.stage == stage then
        callback(find_matching_tensor(golden.tensors, slot), path.join(build.folder, tostring(slot.argument)))
      end
    end
  end
  local function run_stage(stage, task)
    -- Remove the previous run's result files, which would mask a missing write.
    for index = 0, #kernel.fields - 1 do
      os.remove(path.join(build.folder, tostring(index)))
    end
    for_each_tensor("given", function(tensor, file)
      Files.write(file, StoredTensor.to_bytes(tensor))
    end)
    local ok, output = build:run({ build.folder, task }, get_sizes(golden))
    if ok then
      for_each_tensor(stage, function(tensor, file)
        reports[#reports + 1] = StoredTensor.compare(tensor, Files.read(file), options.exact)
      end)
    else
      reports[#reports + 1] = ("%s failed: %s"):format(stage == "trained" and "training" or "the kernel", output)
    end
  end
  run_stage("result", "backward")
  if (golden.steps or 0) > 0 then
    run_stage("trained", tostring(golden.steps))
  end
  return reports
end

return Numbers
