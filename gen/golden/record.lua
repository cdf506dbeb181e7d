-- `opforge golden record`
local Build = require("gen.driver.build")
local Contents = require("gen.golden.contents")
local DType = require("gen.ir.dtype")
local Diagnostic = require("gen.support.diagnostic")
local Files = require("gen.support.files")
local Format = require("gen.golden.format")
local List = require("gen.support.list")
local Owner = require("gen.driver.owner")
local Selection = require("gen.driver.selection")
local StoredTensor = require("gen.golden.stored_tensor")
local Targets = require("gen.target.registry")
local Transaction = require("gen.driver.transaction")
local path = require("pl.path")

-- The first set covers full vectors and a tail. The later sets are fallbacks that keep a large kernel's tensors small.
local SIZE_CANDIDATES = { { 17, 19, 23 }, { 9, 11, 13 }, { 3, 5, 7 }, { 2, 3 } }

local function choose_sizes(kernel, provided_sizes)
  local sizes
  for _, choices in ipairs(SIZE_CANDIDATES) do
    sizes = Selection.complete_sizes(kernel, provided_sizes, function(attempt)
      return attempt < 10 and choices[math.random(#choices)] or math.random(attempt // 2)
    end)
    local is_small = List.all(Contents.list_slots(kernel, sizes, false), function(slot)
      return StoredTensor.count_elements(slot.shape) <= StoredTensor.MAX_VALUE_COUNT
        or List.equals(slot.shape, kernel.fields[slot.argument + 1].shape)
    end)
    if is_small then
      break
    end
  end
  return sizes
end

local function list_size_values(sizes, values)
  return List.filter_map(List.unique(List.pluck(sizes, "name")), function(name)
    return values[name] and { name = name, value = values[name] } or nil
  end)
end

local function read_tensors(slots, directory, output, stores_all_values)
  local tolerances = {}
  for tolerance, is_scaled in output:gmatch("margin (%S+) (%d)") do
    tolerances[#tolerances + 1] = { tolerance = tonumber(tolerance), is_scaled = is_scaled == "1" }
  end
  for _, slot in ipairs(slots) do
    if slot.stage ~= "given" and DType.is_float(slot.type) then
      local entry = tolerances[slot.argument + 1 + (slot.stage == "trained" and #tolerances // 2 or 0)]
      slot.tolerance, slot.is_scaled = entry.tolerance, entry.is_scaled
    end
    StoredTensor.store_values(
      slot,
      Files.read(path.join(directory, ("%s-%d"):format(slot.stage, slot.argument))),
      stores_all_values
    )
  end
  return slots
end

local function record_golden(selected, options)
  local interface = selected.interface
  local kernel, interfaces =
    interface.plan.kernel, { interface, selected.variant("_reference", Targets.get("reference")) }
  math.randomseed(options.seed)
  local sizes = choose_sizes(kernel, Selection.index_by_name(options.size, "--size"))
  local _, description = Selection.format_sizes(kernel, sizes)
  local sources = Contents.generate_sources(interface)
  local build <close> = Build.new()
  build:load("record", interfaces, options)
  local ok, output = build:run(
    { build.folder, tostring(options.seed), tostring(options.whole and 0 or StoredTensor.MAX_VALUE_COUNT) },
    sizes
  )
  if not ok then
    Diagnostic.raise_at(kernel.location, "%s fails its check, so nothing is recorded: %s", description, output)
  end
  local stability_flag, step_count = output:match("steady (%d) steps (%d+)")
  if stability_flag == "0" then
    io.stderr:write(description, ": every draw lies near a kink or tie, so other targets may differ by more\n")
  end
  if kernel.training and step_count == "0" then
    io.stderr:write(description, ": training is left out, because rounding errors decide its results\n")
  end
  return {
    kernel = kernel.name,
    description = description,
    target = Contents.list_targets(interface),
    blas = options.blas,
    no_pack = options.no_pack,
    dim = list_size_values(kernel.declared_sizes, Selection.index_by_name(options.dim, "--dim")),
    size = list_size_values(kernel.sizes, sizes),
    steps = kernel.training and tonumber(step_count),
    tensors = read_tensors(Contents.list_slots(kernel, sizes, step_count ~= "0"), build.folder, output, options.whole),
    sources = sources,
  }
end

-- Recursion keeps every directory's guard open during `callback`, so that an error removes all the new directories.
local function call_with_directories(directories, callback)
  if #directories == 0 then
    return callback()
  end
  local _ <close> = Transaction.create_directories(directories[1])
  call_with_directories(List.slice(directories, 2), callback)
end

---@param options Options
local function record_goldens(options)
  local root, lines, orphans = options.output, {}, {}
  local goldens = List.map(Selection.compile_kernels(options), function(selected)
    return record_golden(selected, options)
  end)
  local directories = List.map(goldens, function(golden)
    return Format.get_directory(root, golden.kernel)
  end)
  local function plan_changes()
    local changes, owner = {}, Owner.identify(options.spec, root)
    local owners = { [owner] = true }
    for index, golden in ipairs(goldens) do
      local stored_owner = Format.read_owner(directories[index]) or owner
      if Owner.matches_by_name(stored_owner, owner) then
        owners[stored_owner] = true
      elseif stored_owner ~= owner then
        Owner.check_replacement(directories[index], stored_owner, options)
      end
      golden.spec = owner
      Format.check_overwrite(directories[index], golden)
      List.extend(changes, Format.plan_changes(directories[index], golden))
      lines[index] = ("%s: recorded for %s"):format(golden.description, table.concat(golden.target, ","))
    end
    -- An ONNX model is one kernel that may be recorded under several names, so it has no orphans.
    if not options.kernel and not options.spec:lower():find("%.onnx$") then
      orphans = Format.find_orphans(root, List.pluck(goldens, "kernel"), owners)
    end
    for _, directory in ipairs(orphans) do
      List.extend(changes, Format.plan_changes(directory))
      lines[#lines + 1] = ("%s: removed, because the spec has no such kernel"):format(path.basename(directory))
    end
    return changes
  end
  call_with_directories(List.concat({ root }, directories), function()
    Transaction.apply_in_directory(root, plan_changes)
  end)
  for _, directory in ipairs(orphans) do
    path.rmdir(directory)
  end
  print(table.concat(lines, "\n"))
end

return record_goldens
