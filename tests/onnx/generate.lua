-- Writes one shard of ONNX's own test cases: their kernels, their data, and the lists `rejections` and `uncompared`.
-- Usage: generate.lua DIRECTORY SHARD SHARDS TARGET CASES...
-- It fails unless the cases that are rejected are those of tests/onnx/expected_rejections.txt.
local Diagnostic = require("gen.support.diagnostic")
local Files = require("gen.support.files")
local Kernels = require("tests.suite.kernels")
local List = require("gen.support.list")
local OnnxModule = require("gen.support.onnx_module")
local OnnxTensor = require("gen.frontend.parse.onnx_tensor")
local Spec = require("gen.frontend.parse.spec")
local dir = require("pl.dir")
local path = require("pl.path")
local stringx = require("pl.stringx")

collectgarbage("incremental", 400)
local output_directory, shard_index, shard_count, kernels =
  arg[1], tonumber(arg[2]), tonumber(arg[3]), Kernels.new(arg[4])
local EXPECTED_FILE = "tests/onnx/expected_rejections.txt"

-- The expected outputs of these cases contradict the ONNX specification, ONNX Runtime 1.32 and PyTorch 2.16. The
-- known-answer tests have the correct values.
local WRONG_IN_OPSET = {
  -- onnx 1.12 computes align_corners from a non-integer length. Later versions corrected that.
  test_resize_downsample_scales_linear_align_corners = 13,
  test_resize_downsample_scales_cubic_align_corners = 13,
  -- onnx 1.24 includes in the divisor the part of a window that extends beyond the pads.
  test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True = 22,
}

local uncompared = {}

local function read_case_tensor(case, name)
  local proto = OnnxModule.decode("tensor", Files.read(("%s/test_data_set_0/%s.pb"):format(case, name)))
  return OnnxTensor.read(proto or Diagnostic.raise("only tensors are supported"), case .. "/model.onnx")
end

local function add_case(case, name, spec)
  local model, provided_inputs, tensors = spec.kernels[1].model, {}, {}
  local has_wrong_outputs = WRONG_IN_OPSET[path.basename(case)] == model.graph.opset
  for index, input in ipairs(model.graph.inputs) do
    local ok, tensor = pcall(read_case_tensor, case, "input_" .. index - 1)
    tensors[index] = ok and tensor
    provided_inputs[input.name] = ok
        and {
          shape = tensor.shape,
          bytes = function()
            return tensor.bytes
          end,
        }
      or nil
  end
  local interface = kernels:bind(spec, spec.kernels[1], kernels.target, name, { given = provided_inputs })
  for index, field in ipairs(interface.plan.kernel.fields) do
    local tensor = tensors[index] or read_case_tensor(case, "output_" .. index - #tensors - 1)
    assert(tensor.type == field.type and List.equals(tensor.shape, field.shape), name .. ": the wrong type or shape")
    -- Only ONNX's own random number generator reproduces the expected outputs of a random op.
    if field.role == "input" or (interface.plan.kernel.graph.draws == 0 and not has_wrong_outputs) then
      Files.write(("%s/%s.%d"):format(output_directory, name, index - 1), tensor.bytes)
    end
  end
  uncompared[#uncompared + 1] = (interface.plan.kernel.graph.draws > 0 or has_wrong_outputs) and name .. "\n" or nil
  kernels:add({ interface }, {})
end

local cases = {}
for _, root in ipairs(List.slice(arg, 5)) do
  List.extend(cases, List.sort_by(dir.getdirectories(root), tostring))
end
local is_expected = List.to_set(stringx.splitlines(Files.read(EXPECTED_FILE)))
local rejections, has_passed = {}, true
for case_index, case in ipairs(cases) do
  if case_index % shard_count == shard_index then
    local name = ("%s_%d"):format(path.basename(case):gsub("%W", "_"), case_index)
    local spec = Spec.read(case .. "/model.onnx", name)
    local case_label = ("%s %d"):format(path.basename(case), spec.kernels[1].model.graph.opset or 0)
    local ok, result = xpcall(add_case, Diagnostic.add_traceback, case, name, spec)
    local reason = not ok and (Diagnostic.is_diagnostic(result) and result.message or result):gsub("\n *", " ")
    rejections[#rejections + 1] = reason and case_label .. ": " .. reason .. "\n" or nil
    local error_message = ok and is_expected[case_label] and "it is accepted, so remove it from " .. EXPECTED_FILE
      or not ok and not (Diagnostic.is_diagnostic(result) and is_expected[case_label]) and reason
    if error_message then
      io.stderr:write(case_label, ": ", error_message, "\n")
      has_passed = false
    end
  end
end

Files.write(output_directory .. "/suite.c", kernels:write(output_directory))
Files.write(output_directory .. "/rejections", table.concat(rejections))
Files.write(output_directory .. "/uncompared", table.concat(uncompared))
os.exit(has_passed)
