-- Specs and models for the build tests.
local Onnx = require("tests.onnx.writer")

local Samples = {}

-- Too many to embed in the C source, so a program needs the weights file.
local WEIGHT_COUNT = 8192

function Samples.weights(factor)
  return Onnx.floats({ factor / WEIGHT_COUNT }):rep(WEIGHT_COUNT)
end

-- The model multiplies `x` by the sum of its weights, which are stored inline or in `external_file`.
function Samples.scaling_model(factor, external_file)
  local data = external_file and { external = { location = external_file } } or { raw = Samples.weights(factor) }
  return Onnx.model({
    inputs = { Onnx.port("x", { "n", 1 }) },
    weights = { Onnx.tensor("parts", Onnx.F32, { WEIGHT_COUNT }, data) },
    nodes = { Onnx.node("ReduceSum", { "parts" }, { "factor" }), Onnx.node("Mul", { "x", "factor" }, { "y" }) },
    outputs = { "y" },
  })
end

-- The kernel of examples/consumer, followed by a model.
function Samples.calling_spec(model_file)
  return ([[
models:
  scale:
    file: "%s"
kernels:
  layer:
    inputs:
      x: f32[batch, 2]
      w: f32[2, 1]
    body: y = scale(relu(x @ w))
    outputs: [y]
]]):format(model_file)
end

return Samples
