local List = require("gen.support.list")
local Onnx = require("tests.onnx.writer")
local Support = require("tests.support")

local NODE_LIMIT_MESSAGE = "more than 200000 nodes"

local function build_spec(body, extra_yaml)
  return Support.spec({ "x: f32[n]" }, "y = x\n" .. body, extra_yaml)
end

local function repeat_template(count, template)
  return table.concat(List.build(count, function(index)
    return (template:gsub("#", index):gsub("<", index - 1))
  end))
end

local function build_model(nodes, graph)
  graph = graph or {}
  graph.nodes, graph.inputs, graph.outputs = nodes, { Onnx.port("x", { 2 }) }, { "y" }
  return Onnx.model(graph)
end

local function build_doubling_functions(count, leaf_op)
  return List.build(count, function(index)
    local callee = index < count and "own.F" .. index + 1 or leaf_op
    local nodes = { Onnx.node(callee, { "a" }, { "b" }), Onnx.node(callee, { "b" }, { "c" }) }
    return Onnx.own_function("own.F" .. index, { "a" }, { "c" }, nodes)
  end)
end

describe("an input past a limit", function()
  local directory = Support.folder_for_each(before_each, after_each)

  local function get_error_message(name, text)
    directory:write(name, text)
    local errors = directory:fails(1, "ulimit -v 1000000 && ulimit -t 20 && opforge gen " .. name .. " -o d")
    assert.not_matches("internal error", errors)
    return errors
  end

  for _, case in ipairs({
    { "a large file", "# " .. ("x"):rep(17 << 20), "larger than 16 MiB" },
    { "deep YAML", ("["):rep(100000), "nested more than 64 deep" },
    { "a long list", build_spec("y = x + [" .. ("1,"):rep(2000000) .. "]"), "more than 1000000 words" },
    {
      "aliases of aliases",
      ".a0: &a0 [x]\n" .. repeat_template(40, ".a#: &a# [*a<, *a<]\n"),
      "^k.yaml:%d+:%d+: .*words",
    },
    { "aliases of a long word", ".a: &a " .. ("x"):rep(1 << 20) .. "\nb: [" .. ("*a,"):rep(99) .. "]", "16 MiB" },
    { "many lines", build_spec(("y = x\n"):rep(200000)), NODE_LIMIT_MESSAGE },
    { "a long loop", build_spec("for i in 0..100000:\n  y = y + 1"), "at most 100000 times" },
    {
      "loops in loops",
      build_spec("for i in 1..9999:\n  for j in 1..9999:\n    y = tanh(y)"),
      "^k.yaml:8:9: .*" .. NODE_LIMIT_MESSAGE,
    },
    {
      "loops that grow",
      build_spec("m = 9\nfor i in 1..13:\n  m = m * 2\n  for j in i..m:\n    y = tanh(-y)"),
      NODE_LIMIT_MESSAGE,
    },
    {
      "loops that a shape limits",
      build_spec("for i in 1..999 * rank(x):\n  for j in 1..999:\n    y = tanh(y)"),
      NODE_LIMIT_MESSAGE,
    },
    {
      "ops that call ops twice",
      build_spec("y = f20(x)")
        .. "ops:\n  f0: {inputs: [x], body: y = -x}\n"
        .. repeat_template(20, "  f#: {inputs: [x], body: y = f<(f<(x))}\n"),
      NODE_LIMIT_MESSAGE,
    },
    {
      "a loop over an op with a loop",
      build_spec("for i in 1..999:\n  y = f(y, times=999)")
        .. 'ops:\n  f:\n    inputs: [y]\n    attributes: {times: int}\n    body: "for i in 1..times:\\n  y = -y"\n',
      NODE_LIMIT_MESSAGE,
    },
    {
      "deep blocks",
      build_spec(table.concat(List.build(40, function(depth)
        return (" "):rep(depth - 1) .. "for i in 0..0:\n"
      end)) .. (" "):rep(40) .. "y = x"),
      "nested more than 32 deep",
    },
    { "a list that doubles", build_spec("l = [1]\nfor i in 1..60:\n  l = [l..., l...]"), "limit of 65536" },
    { "lists in lists", build_spec("l = [1]\nfor i in 1..60:\n  l = [l, l]\nl = l + 1"), "limit of 65536" },
    { "a size that is squared", build_spec("m = n\nfor i in 1..60:\n  m = m * m"), "a size has grown" },
    { "a size whose factors grow", build_spec("m = n\nfor i in 1..60:\n  m = m * m + 1"), "too large for a size" },
    {
      "a size that is repeated",
      build_spec("m = n\nfor i in 1..60:\n  m = m // 2 + m // 3\ny = x * m"),
      "a size has grown",
    },
    { "a list in a list in a list", build_spec("l = 1\nfor i in 1..999:\n  l = [l]"), "nested more than 150 deep" },
    { "gradients of gradients", build_spec("for i in 1..40:\n  y = grad(reduce_sum(y * x), x)"), "order 9" },
    {
      "a size that wraps round",
      Support.spec({ "x: f32[4]" }, "y = tile(x, repeats=[4611686018427387904])"),
      "whole number",
    },
    { "a run-time size that would", Support.spec({ "x: f32[n * 4611686018427387904]" }, "y = x"), "most elements" },
    { "many axes", Support.spec({ "x: f32[" .. ("1,"):rep(9) .. "]" }, "y = x"), "most axes is 8" },
    { "many elements", Support.spec({ "x: f32[4294967296, 4294967296]" }, "y = x"), "most elements is 2^56" },
    {
      "tensors that together overflow",
      Support.spec({ "x: f64[2 ^ 28, 2 ^ 28]" }, "y = x\nfor i in 1..20:\n  y = y @ y", "grad: [x]"),
      "more than 2^62 bytes",
    },
    { "an error after a long comment", build_spec("y = (x # " .. ("-"):rep(1 << 20) .. "\n  + )"), "expected a value" },
  }) do
    it("is refused at once: " .. case[1], function()
      assert.matches(case[3], get_error_message("k.yaml", case[2]))
    end)
  end

  it("is refused at once: a model with many nodes, or whose functions multiply them", function()
    local call, relu = Onnx.node("own.F1", { "x" }, { "y" }), Onnx.node("Relu", { "x" }, { "y" })
    assert.matches(
      NODE_LIMIT_MESSAGE,
      get_error_message(
        "k.onnx",
        build_model(List.build(200001, function()
          return relu
        end))
      )
    )
    assert.matches(
      NODE_LIMIT_MESSAGE,
      get_error_message("k.onnx", build_model({ call }, { functions = build_doubling_functions(40, "Relu") }))
    )
    assert.matches(
      "more than 64 deep",
      get_error_message("k.onnx", build_model({ call }, { functions = build_doubling_functions(2, "own.F1") }))
    )
    directory:write("m.onnx", build_model({ call }, { functions = build_doubling_functions(10, "Relu") }))
    assert.matches(
      NODE_LIMIT_MESSAGE,
      get_error_message("k.yaml", build_spec("for i in 1..999:\n  y = m(y)") .. "models:\n  m: {file: m.onnx}\n")
    )
  end)

  it("is refused at once: a small model that stands for much data", function()
    local function build_sparse_weight(index, size)
      local values = Onnx.tensor("w" .. index, Onnx.F32, { 1 }, { floats = { 1.0 } })
      return Onnx.sparse(values, Onnx.tensor("", Onnx.I64, { 1 }, { int64 = { 0 } }), { size })
    end
    local nodes = { Onnx.node("Add", { "x", "w1" }, { "y" }) }
    assert.matches(
      "limit of 1 GiB",
      get_error_message("k.onnx", build_model(nodes, { sparse = { build_sparse_weight(1, 1 << 30) } }))
    )
    assert.matches(
      "more than 32 GiB",
      get_error_message(
        "k.onnx",
        build_model(nodes, {
          sparse = List.build(40, function(index)
            return build_sparse_weight(index, 1 << 28)
          end),
        })
      )
    )
    local empty_opsets = ("\66\0"):rep(4100000)
    assert.matches("limit of 4 million", get_error_message("k.onnx", build_model(nodes) .. empty_opsets))
  end)

  it("says so when memory runs out below the limits", function()
    directory:write("k.yaml", build_spec("for i in 1..50000:\n  y = tanh(y)"))
    assert.matches("not enough memory for this input", directory:fails(1, "ulimit -v 30000 && opforge gen k.yaml -o d"))
  end)
end)

describe("a kernel with more gradients than a step is tested for", function()
  it("computes them all, with tests that do not grow with the graph", function()
    local directory, count = Support.folder(), 70
    local inputs = List.build(count, function(index)
      return ("w%d: f32[3]"):format(index)
    end)
    local grad = "grad: [" .. repeat_template(count, "w#,") .. "]"
    directory:write(
      "k.yaml",
      Support.spec(inputs, "y = 0\n" .. repeat_template(count, "y = y + 0.1 * sin(y + w#)\n"), grad)
    )
    assert.matches(": ok", directory:succeeds("CFLAGS=-O0 opforge check k.yaml --target c"))
    local source = Support.source(directory:read("k.yaml"), "c")
    directory:remove()
    assert.matches("grad_w63 || a%->grad_w64%)", source)
    assert.not_matches("grad_w1 || [^\n]*grad_w65", source)
  end)
end)
