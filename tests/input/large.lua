-- Builders of specs and models with `node_count` nodes, in forms that stress different generator stages. Each returns
-- a file name and the file contents.
local List = require("gen.support.list")
local Onnx = require("tests.onnx.writer")
local Support = require("tests.support")

local function expand_template(count, template)
  return List.build(count, function(index)
    return (template:gsub("#", index):gsub("<", index - 1))
  end)
end

local function build_spec(inputs, lines, extra_yaml)
  return "k.yaml", Support.spec(inputs, table.concat(lines, "\n"), extra_yaml)
end

local function create_chain_builder(row_count, extra_yaml)
  return function(node_count)
    local inputs = { ("x: f32[%s, 16]"):format(row_count), "w: f32[16, 16]" }
    return build_spec(inputs, List.concat({ "y = x" }, expand_template(node_count // 2, "y = tanh(y @ w)")), extra_yaml)
  end
end

local function create_layers_builder(extra_yaml)
  return function(node_count)
    local count = node_count // 2
    local params = "params:\n" .. table.concat(expand_template(count, "  w#: f32[16, 16] = normal(0.1)\n"))
    local lines = List.concat(
      { "h0 = x" },
      expand_template(count, "h# = relu(h< @ w#)"),
      { ("y = reduce_sum(h%d)"):format(count) }
    )
    return build_spec(
      { "x: f32[8, 16]" },
      lines,
      params .. extra_yaml:format(table.concat(expand_template(count, "w#"), ", "))
    )
  end
end

local function build_model(row_count, node_count)
  local graph =
    { nodes = {}, weights = {}, inputs = { Onnx.port("h0", { row_count, 16 }) }, outputs = { "h" .. node_count // 2 } }
  for layer = 1, node_count // 2 do
    table.insert(graph.weights, Onnx.tensor("w" .. layer, Onnx.F32, { 16, 16 }, { raw = ("\0"):rep(1024) }))
    table.insert(graph.nodes, Onnx.node("MatMul", { "h" .. layer - 1, "w" .. layer }, { "p" .. layer }))
    table.insert(graph.nodes, Onnx.node("Relu", { "p" .. layer }, { "h" .. layer }))
  end
  return "k.onnx", Onnx.model(graph)
end

local Large = {
  chain = create_chain_builder(8),
  chain_grad = create_chain_builder(8, "grad: [x, w]"),
  open_chain_grad = create_chain_builder("n", "grad: [x, w]"),
  layers = create_layers_builder(""),
  layers_grad = create_layers_builder("grad: [%s]"),
  layers_train = create_layers_builder("train:\n  loss: y\n  optimizer: adam()\n  clip_norm: 1"),
}

function Large.elementwise_grad(node_count)
  return build_spec(
    { "x: f32[n]" },
    List.concat({ "y = x" }, expand_template(node_count // 2, "y = sin(y) + x")),
    "grad: [x]"
  )
end

function Large.rows_grad(node_count)
  return build_spec(
    { "x: f32[256, 512]" },
    List.concat({ "y = x" }, expand_template(node_count // 2, "y = y + softmax(y)")),
    "grad: [x]"
  )
end

function Large.views(node_count)
  return build_spec(
    { "x: f32[8, 16]" },
    List.concat({ "y = x" }, expand_template(node_count // 2, "y = transpose(reshape(y, shape=[16, 8]))"))
  )
end

function Large.outputs(node_count)
  local name, text = build_spec(expand_template(node_count, "x#: f32[n]"), expand_template(node_count, "y# = -x#"))
  return name, (text:gsub("%[y%]", "[" .. table.concat(expand_template(node_count, "y#"), ", ") .. "]"))
end

function Large.joined(node_count)
  local lines = expand_template(node_count, "y# = x * #")
  lines[#lines + 1] = ("y = concat(%s, axis=0)"):format(table.concat(expand_template(node_count, "y#"), ", "))
  return build_spec({ "x: f32[2, 8]" }, lines)
end

function Large.model(node_count)
  return build_model(8, node_count)
end

function Large.open_model(node_count)
  return build_model("n", node_count)
end

function Large.model_grad(node_count)
  local name, text = build_spec({ "x: f32[8, 16]" }, { "y = m(x)" }, "grad: [x]")
  return name, text .. "models:\n  m:\n    file: k.onnx\n", build_model(8, node_count)
end

return Large
