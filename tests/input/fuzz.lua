-- Mutates valid inputs at random. Each must produce a result or a diagnostic within CASE_TIMEOUT_SECONDS.
-- Usage: fuzz.lua DIRECTORY spec|model|npy SEED SECONDS [CASES]
local DType = require("gen.ir.dtype")
local Diagnostic = require("gen.support.diagnostic")
local Files = require("gen.support.files")
local Generate = require("gen.generate")
local List = require("gen.support.list")
local Mutate = require("tests.input.mutate")
local Npy = require("gen.frontend.parse.npy")
local OnnxModule = require("gen.support.onnx_module")
local OnnxTensor = require("gen.frontend.parse.onnx_tensor")
local OpCases = require("tests.suite.op_cases")
local OpTable = require("gen.frontend.parse.op_table")
local Spec = require("gen.frontend.parse.spec")
local Targets = require("gen.target.registry")
local dir = require("pl.dir")

local directory, kind, seed, time_limit_seconds, max_case_count =
  arg[1], arg[2], tonumber(arg[3]), tonumber(arg[4]), tonumber(arg[5])
local CASE_TIMEOUT_SECONDS, ONNX_CASE_DIRECTORY = 10, "/usr/share/libonnx-testdata/data/"
local pick_random = Mutate.pick

local function apply_mutations(mutate, input, ...)
  for _ = 1, pick_random({ 1, 1, 1, 2, 3 }) do
    input = mutate(input, ...)
  end
  return input
end

local function generate_kernel(file, provided_inputs)
  local spec, target = Spec.read(file), Targets.get(pick_random({ "c", "c", "avx2", "opencl" }))
  local kernel = pick_random(spec.kernels)
  Generate.emit_files({
    Generate.build_interface(spec, kernel, target, Generate.assign_c_names(spec)[kernel], { given = provided_inputs }),
  })
end

-- Each factory returns a case generator, which returns a file extension, the file contents and a reader function.
local case_factories = {}

local function mutate_attribute(text, op)
  local attribute = #op.attributes > 0 and pick_random(op.attributes)
  return not attribute and text
    or text:gsub(", " .. attribute.name .. "=%b[]", ""):gsub(", " .. attribute.name .. "=[^,)]*", ""):gsub(
      "%)\n    outputs",
      (", %s=%s%%0"):format(
        attribute.name,
        attribute.choices and ("%q"):format(pick_random(attribute.choices)) or Mutate.value(attribute.type)
      )
    )
end

function case_factories.spec()
  local samples, entries = OpCases.all(true), {}
  for name, lines in Files.read_installed("ops.yaml"):gmatch("%f[^\n]([%w_]+):\n(.-\n)%f[^ ]") do
    entries[name] = lines:gsub("  samples:.*", ""):gsub("  doc:.-\n", ""):gsub("[^\n]+", "  %0")
  end
  local full_specs = List.map(
    { "examples/fashion_mnist/cnn.yaml", "tests/specs/own_ops.yaml", "tests/specs/programs.yaml" },
    Files.read_installed
  )
  return function()
    local sample, choice = pick_random(samples), math.random(40)
    local text = (sample.text and sample or OpCases.complete(sample)).text
    if math.random(2) == 1 then
      text = text:gsub("    sizes: %b[]\n", ""):gsub("%f[%w_]%l%f[^%w_]", OpCases.draw_sizes(sample.sizes))
    end
    local head, middle, tail = text:match("^(.-inputs: )(.*)(\n    outputs.*)")
    -- An entry of the op table is also valid as a user-defined op.
    return "yaml",
      choice < 14 and entries[sample.op] and text .. apply_mutations(
        Mutate.text,
        ("ops:\n  %s:\n%s"):format(sample.op, entries[sample.op])
      ) or choice < 26 and apply_mutations(mutate_attribute, text, OpTable.get_builtin():find(sample.op)) or choice < 28 and apply_mutations(
        Mutate.text,
        pick_random(full_specs)
      ) or choice < 31 and apply_mutations(Mutate.text, text) or head .. apply_mutations(Mutate.text, middle) .. tail,
      generate_kernel
  end
end

-- As in `opforge run`, the input values are available at generation time. They are mutated too.
local function load_inputs(case, file)
  local provided_inputs = {}
  for index, input in ipairs(Spec.read(file).kernels[1].model.graph.inputs) do
    local ok, bytes = pcall(Files.read, ("%s/test_data_set_0/input_%d.pb"):format(case, index - 1))
    local proto = ok
      and OnnxModule.decode("tensor", #bytes < 100 and pick_random({ bytes, Mutate.message(bytes, { "" }) }) or bytes)
    local tensor = proto and OnnxTensor.read(proto, directory .. "/model.onnx")
    provided_inputs[input.name] = tensor
        and {
          shape = tensor.shape,
          bytes = function(type_name)
            return type_name == tensor.type and tensor.bytes or Diagnostic.raise("it has another type")
          end,
        }
      or nil
  end
  return provided_inputs
end

function case_factories.model()
  local cases, op_names = {}, { "If", "Constant" }
  for _, group in ipairs({ "node", "simple", "pytorch-converted", "pytorch-operator" }) do
    List.extend(cases, List.sort_by(dir.getdirectories(ONNX_CASE_DIRECTORY .. group), tostring))
  end
  for _, name in ipairs(OpTable.get_builtin().names) do
    List.extend(op_names, List.pluck(OpTable.get_builtin():list_onnx_entries(name), "onnx"))
  end
  return function()
    local case = pick_random(cases)
    return "onnx",
      apply_mutations(Mutate.message, Files.read(case .. "/model.onnx"), op_names),
      function(file)
        generate_kernel(file, math.random(2) == 1 and load_inputs(case, file) or nil)
      end
  end
end

function case_factories.npy()
  return function()
    local type_name = pick_random(DType.names)
    local bytes = Npy.encode(type_name, { 2, 3 }, ("\1\0\255\127"):rep(12):sub(1, 6 * DType.info[type_name].bytes))
    local header = apply_mutations(
      Mutate.text,
      (bytes:sub(11, 128):gsub("False", pick_random({ "False", "True" })):gsub("<", pick_random({ "<", ">" })))
    )
    local rewritten = bytes:sub(1, 8) .. string.pack("<s2", header) .. bytes:sub(129)
    return "npy",
      pick_random({ rewritten, apply_mutations(Mutate.bytes, bytes) }),
      function(file)
        Npy.convert_to_bytes(Npy.read(file), pick_random(DType.names))
      end
  end
end

local function run_case(read, file)
  local deadline = os.clock() + CASE_TIMEOUT_SECONDS
  debug.sethook(function()
    assert(os.clock() < deadline, "it takes too long")
  end, "", 1000000)
  local ok, error_value = xpcall(read, Diagnostic.add_traceback, file)
  debug.sethook()
  if ok or not Diagnostic.is_diagnostic(error_value) then
    return ok, not ok and error_value or nil
  end
  local is_printed, text = pcall(tostring, error_value)
  local has_source_location = kind ~= "spec" or text:find("^[^\n]*%.yaml:%d+:%d+: ")
  return false, not (is_printed and has_source_location) and "the refusal has no place: " .. text or nil
end

collectgarbage("incremental", 400)
local generate_case, start_time, seen = case_factories[kind](), os.clock(), {}
local case_count, accepted_count, failure_count = 0, 0, 0
while os.clock() - start_time < time_limit_seconds and case_count ~= max_case_count do
  case_count = case_count + 1
  math.randomseed(seed, case_count)
  local extension, contents, read = generate_case()
  local file = ("%s/%s-%d-%d.%s"):format(directory, kind, seed, case_count, extension)
  Files.write(file, contents)
  local ok, failure = run_case(read, file)
  local summary = failure and failure:match("[^\n]*") .. (failure:match("\n%s*%S*gen/[^\n]*") or "")
  accepted_count, failure_count = accepted_count + (ok and 1 or 0), failure_count + (failure and 1 or 0)
  if failure and (not seen[summary] or summary:find("too long")) then
    seen[summary] = true
    io.stderr:write(file, ": ", failure, "\n")
  else
    os.remove(file)
  end
end
print(("%s: %d cases, %d accepted, %d faults"):format(kind, case_count, accepted_count, failure_count))
os.exit(failure_count == 0 and accepted_count > 0)
