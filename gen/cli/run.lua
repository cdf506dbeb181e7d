-- `opforge run`
local Build = require("gen.driver.build")
local Diagnostic = require("gen.support.diagnostic")
local Files = require("gen.support.files")
local Graph = require("gen.ir.graph")
local List = require("gen.support.list")
local Npy = require("gen.frontend.parse.npy")
local Selection = require("gen.driver.selection")
local Size = require("gen.ir.size")
local SizePrinter = require("gen.ir.size_printer")
local Transaction = require("gen.driver.transaction")
local path = require("pl.path")

local INPUT_ROLES = List.to_set({ "input", "param", "const", "state", "seed" })
local OUTPUT_ROLES = List.to_set({ "output", "param", "state", "gradient" })

local UNSUPPORTED_EXTENSIONS =
  List.to_set({ ".npz", ".safetensors", ".pt", ".pth", ".pb", ".csv", ".txt", ".json", ".h5", ".mat" })

local function check_output_files(outputs)
  local output_names_by_file = {}
  for _, output in ipairs(outputs) do
    local file = path.abspath(output.value)
    if UNSUPPORTED_EXTENSIONS[path.extension(file):lower()] then
      Diagnostic.raise("--out %s=%s: only the .npy format is written, so name the file .npy", output.name, output.value)
    elseif output_names_by_file[file] and not file:find("^/dev/") then
      Diagnostic.raise(
        "--out %s and --out %s both name %s; a .npy file holds one array",
        output_names_by_file[file],
        output.name,
        file
      )
    end
    output_names_by_file[file] = output.name
  end
end

local function map_arguments_to_files(kernel, assignments, option, roles)
  Selection.index_by_name(assignments, option)
  local candidates = List.filter(kernel.fields, function(argument)
    return roles[argument.role]
  end)
  local names, files = List.pluck(candidates, "name"), {}
  for _, assignment in ipairs(assignments) do
    local argument = candidates[List.index_of(names, assignment.name)]
      or Diagnostic.raise_at(
        kernel.location,
        "%s %s: expected one of %s%s",
        option,
        assignment.name,
        table.concat(names, ", "),
        Diagnostic.format_suggestion(assignment.name, names)
      )
    files[argument] = assignment.value
  end
  return files
end

-- Solves `declared == actual` if `declared` is affine in exactly one unknown size, and stores it in `size_values`.
local function solve_axis(size_values, declared, actual)
  local size = Selection.evaluate(declared, size_values)
  size = not Size.to_integer(size) and size.kind == "max" and size.operands[1] or size
  local unknown_symbols = Size.find_atoms(size, "symbol")
  if #unknown_symbols == 1 then
    local intercept = Selection.evaluate(size, { [unknown_symbols[1].name] = 0 })
    local coefficient = Selection.evaluate(size, { [unknown_symbols[1].name] = 1 }) - intercept
    if coefficient ~= 0 and size == intercept + coefficient * unknown_symbols[1] then
      size_values[unknown_symbols[1].name] = Size.max((actual - intercept) // coefficient, 0)
    end
  end
end

local function infer_sizes(kernel, arrays, size_values)
  for _ = 0, #kernel.sizes do
    for _, argument in ipairs(kernel.fields) do
      for axis, size in ipairs(arrays[argument] and #arrays[argument].shape == #argument.shape and argument.shape or {}) do
        solve_axis(size_values, size, arrays[argument].shape[axis])
      end
    end
  end
  for _, argument in ipairs(kernel.fields) do
    local shape = List.map(argument.shape, function(size)
      return Selection.evaluate(size, size_values)
    end)
    if arrays[argument] and not List.equals(shape, arrays[argument].shape) then
      local evaluated_shape_text = List.equals(shape, argument.shape) and ""
        or ", here " .. SizePrinter.format_shape(shape)
      Diagnostic.raise_at(
        kernel.location,
        "'%s' is %s%s, but %s has the shape %s",
        argument.name,
        Graph.describe(argument),
        evaluated_shape_text,
        arrays[argument].file,
        SizePrinter.format_shape(arrays[argument].shape)
      )
    end
  end
  for _, size in ipairs(kernel.sizes) do
    if not size_values[size.name] then
      Diagnostic.raise_at(
        kernel.location,
        "no file gives the size '%s'; give it with --size %s=N",
        size.name,
        size.name
      )
    end
  end
  local violated_constraint = Selection.find_unmet_requirement(kernel, size_values)
  return violated_constraint
      and Diagnostic.raise_at(
        kernel.location,
        "%s: %s",
        select(2, Selection.format_sizes(kernel, size_values)),
        violated_constraint.message
      )
    or size_values
end

local function read_arrays(kernel, files)
  local arrays = {}
  for _, argument in ipairs(kernel.fields) do
    arrays[argument] = files[argument] and Npy.read(files[argument])
    if
      not files[argument]
      and (argument.role == "input" or argument.role == "const" or (argument.role == "param" and not argument.start))
    then
      Diagnostic.raise_at(
        kernel.location,
        "the %s '%s' needs a file: --in %s=FILE",
        argument.role,
        argument.name,
        argument.name
      )
    end
  end
  return arrays
end

local function select_task(kernel, options, inputs, outputs)
  local function find_argument(files, role)
    return List.find(kernel.fields, function(argument)
      return files[argument] and argument.role == role
    end)
  end
  local gradient = find_argument(outputs, "gradient")
  if options.train and (gradient or not kernel.training) then
    Diagnostic.raise_at(
      kernel.location,
      gradient and "--train writes no gradients" or "--train needs a kernel with a 'train' section"
    )
  elseif gradient and not find_argument(inputs, "seed") then
    Diagnostic.raise_at(
      kernel.location,
      "--out %s needs the gradient of an output, as in --in grad_NAME=FILE",
      gradient.name
    )
  end
  return options.train and tostring(options.train) or gradient and "backward" or "forward"
end

-- For an ONNX model, the input files determine the sizes and the values that must be static.
local function read_model_inputs(options)
  local model_inputs = {}
  for _, assignment in ipairs(options.spec:lower():find("%.onnx$") and options.inputs or {}) do
    local array = Npy.read(assignment.value)
    model_inputs[assignment.name] = {
      shape = array.shape,
      bytes = function(type_name)
        return Npy.convert_to_bytes(array, type_name)
      end,
    }
  end
  return model_inputs
end

---@param options Options
local function run_kernel(options)
  check_output_files(options.outputs)
  local selected = Selection.compile_kernels(options, read_model_inputs(options))
  if #selected > 1 then
    Diagnostic.raise("%s has several kernels; choose one with --kernel", options.spec)
  end
  local interface = selected[1].interface
  local kernel = interface.plan.kernel
  local inputs, outputs =
    map_arguments_to_files(kernel, options.inputs, "--in", INPUT_ROLES),
    map_arguments_to_files(kernel, options.outputs, "--out", OUTPUT_ROLES)
  local task, arrays = select_task(kernel, options, inputs, outputs), read_arrays(kernel, inputs)
  local size_values = infer_sizes(kernel, arrays, Selection.index_by_name(options.size, "--size"))
  local build <close> = Build.new()
  local function get_raw_path(index)
    return path.join(build.folder, tostring(index - 1))
  end
  for index, argument in ipairs(kernel.fields) do
    if arrays[argument] then
      Files.write(get_raw_path(index), Npy.convert_to_bytes(arrays[argument], argument.type))
    end
  end
  build:load("run", { interface }, options)
  local ok, output = build:run({ build.folder, task }, size_values)
  if not ok then
    Diagnostic.raise_at(kernel.location, "%s failed: %s", kernel.name, output)
  end
  Transaction.apply_changes(List.filter_map(kernel.fields, function(argument, index)
    local shape = List.map(argument.shape, function(size)
      return Selection.evaluate(size, size_values)
    end)
    return outputs[argument]
      and { name = outputs[argument], text = Npy.encode(argument.type, shape, Files.read(get_raw_path(index))) }
  end))
end

return run_kernel
