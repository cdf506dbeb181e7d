local Graph = require("gen.ir.graph")
local List = require("gen.support.list")
local Support = require("tests.support")

local function describe_output(inputs, body)
  local fields = Support.interface(Support.spec(inputs, body), "c").plan.kernel.fields
  return Graph.describe(fields[#fields])
end

local function build_spec_with_op(op, inputs, body)
  return Support.spec(inputs, body) .. "ops:\n  own:\n    " .. op:gsub("\n", "\n    ") .. "\n"
end

describe("binding shapes", function()
  for _, case in ipairs({
    { { "a: f32[n, 1, 3]", "b: f32[5, 1]" }, "y = a * b", "f32[n, 5, 3]" },
    { { "a: f32[n, 3]" }, "y = a > 0", "bool[n, 3]" },
    { { "a: i32[3]" }, "y = a * 2 / 3", "i32[3]" },
    { { "a: f32[2, 1, n, 3]", "b: f32[5, 3, 4]" }, "y = a @ b", "f32[2, 5, n, 4]" },
    { { "a: f32[n, 4, 6]" }, "y = reshape(a, shape=[-1, 12 / 2])", "f32[4 * n, 6]" },
    { { "a: f32[2, 3, 4]" }, "y = reduce_sum(a, axes=[-1, 0])", "f32[1, 3, 1]" },
    { { "a: f32[n, 6, 9, 9]", "w: f32[4, 3, 3, 3]" }, "y = conv(a, w, group=2, strides=[2, 1])", "f32[n, 4, 4, 7]" },
    { { "a: f32[n, 2]", "b: f32[3, 2]" }, "y = concat(a, b, a, axis=0)", "f32[2 * n + 3, 2]" },
    { { "w: f32[3, 2, 2]" }, "y = w[0]\nfor i in 1..2:\n  y = concat(y, w[i], axis=1)", "f32[2, 6]" },
  }) do
    it(case[2] .. " gives " .. case[3], function()
      assert.equal(case[3], describe_output(case[1], case[2]))
    end)
  end

  it("compiles a size in with --dim", function()
    local kernel = Support.interface(Support.spec({ "x: f32[n, m]" }, "y = x"), "c", { n = 3 }).plan.kernel
    assert.same({ "m" }, List.pluck(kernel.sizes, "name"))
  end)
end)

describe("a refusal", function()
  local MISMATCHED_INPUTS = { "a: f32[2, 3]", "b: f32[4, 5]" }
  local INDEXED_OP_TEMPLATE = "inputs:\n  p: T[N, D]\n  q: T[M, E]\noutputs:\n  y: T[N]\nformula: %s"
  for _, case in ipairs({
    { Support.spec(MISMATCHED_INPUTS, "y = 1 + rleu(a)"), "k.yaml:7:15: unknown op 'rleu'; did you mean 'relu'?" },
    { Support.spec(MISMATCHED_INPUTS, "y = a + c"), "k.yaml:7:15: unknown name 'c'" },
    { Support.spec(MISMATCHED_INPUTS, "y = a + b"), "k.yaml:7:13: '+' cannot broadcast the shapes [2, 3] and [4, 5]" },
    {
      Support.spec({ "a: f32[n]", "b: f32[m]" }, "y = a * b"),
      "[n] and [m] together (a named size matches only itself)",
    },
    { Support.spec(MISMATCHED_INPUTS, "y = a @ b"), "k.yaml:7:13: matmul(a: f32[2, 3], b: f32[4, 5]): 'b' should be" },
    {
      Support.spec(MISMATCHED_INPUTS, "y = dense(a, b)"),
      "dense(x: f32[2, 3], w: f32[4, 5]): 'w' should be T[K, M] with K = 3",
    },
    { Support.spec(MISMATCHED_INPUTS, "y = softmax(a, axis=2)"), "there is no axis 2 in a tensor of rank 2" },
    {
      Support.spec(MISMATCHED_INPUTS, "y = softmax(a, axes=1)"),
      "softmax: there is no argument 'axes'; did you mean 'axis'?",
    },
    {
      Support.spec(MISMATCHED_INPUTS, 'y = gelu(a, approximate="fast")'),
      [['approximate' should be one of "none" | "tanh", but is "fast"]],
    },
    { Support.spec(MISMATCHED_INPUTS, "y = reshape(a, shape=[4, -1])"), "cannot reshape [2, 3] to [4, 1]" },
    { Support.spec(MISMATCHED_INPUTS, "y = a[2]"), "the index 2 goes outside axis 0 of 'a', which is f32[2, 3]" },
    { Support.spec(MISMATCHED_INPUTS, "z = a"), "k.yaml:8:15: the body never assigns the output 'y'" },
    { Support.spec({ "a: i32[2]" }, "y = exp(a)"), "exp(x: i32[2]): expected f32 or f64, but got i32" },
    {
      Support.spec({ "a: f32[1, 1, 2]" }, "y = max_pool(a, kernel_shape=[3])"),
      "the kernel spans [3], which is more than",
    },
    {
      Support.spec({ "a: i32[2]" }, "y = a * 0.5", "grad: [a]"),
      "k.yaml:8:12: 'a' is i32[2], and only floats have gradients",
    },
    {
      Support.spec(MISMATCHED_INPUTS, "y = a", "train:\n  loss: y\n  optimizer: adam()"),
      "the loss must be one float, but 'y' is f32[2, 3]",
    },
    {
      build_spec_with_op("inputs: [x]\nformula: y = x * tnah(x)", MISMATCHED_INPUTS, "y = own(a)"),
      "k.yaml:13:22: unknown op 'tnah'; did you mean 'tanh'?",
    },
    {
      build_spec_with_op("inputs: [x]\nformula: y = tnah(x)", MISMATCHED_INPUTS, "y = a"),
      "k.yaml:13:18: unknown op 'tnah'",
    },
    {
      build_spec_with_op("inputs: [x]\nformula: y += x", MISMATCHED_INPUTS, "y = own(a)"),
      "this formula is for one element",
    },
    {
      build_spec_with_op("inputs: [x]\nformula: |\n  y = x\n  t = y", MISMATCHED_INPUTS, "y = own(a)"),
      "either 'y' or 't' could be the result",
    },
    {
      build_spec_with_op(INDEXED_OP_TEMPLATE:format("y[N] += p[N, d]"), MISMATCHED_INPUTS, "y = own(a, b)"),
      "'N' is the size of this axis",
    },
    {
      build_spec_with_op("inputs: [x]\nformula: y = own(x)", MISMATCHED_INPUTS, "y = own(a)"),
      "k.yaml:13:18: the op 'own' calls itself",
    },
    {
      build_spec_with_op("inputs: [x]\nformula: y = softmax(x)", MISMATCHED_INPUTS, "y = own(a)"),
      "it works on whole tensors",
    },
    {
      build_spec_with_op(INDEXED_OP_TEMPLATE:format("y[n] += p[n, d] * q[m, d]"), MISMATCHED_INPUTS, "y = own(a, b)"),
      "k.yaml:17:37: the index 'd' runs over axes that differ: 'p' has the shape [2, 3] and 'q' has [4, 5]",
    },
    {
      build_spec_with_op(INDEXED_OP_TEMPLATE:format("y[n] = p[n, d]"), MISMATCHED_INPUTS, "y = own(a, b)"),
      "'=' would give an element of 'y' several values, one for each 'd'",
    },
    {
      build_spec_with_op(INDEXED_OP_TEMPLATE:format("y[n] += p[n + 1, d]"), MISMATCHED_INPUTS, "y = own(a, b)"),
      "the index n + 1 goes outside axis 0",
    },
    {
      build_spec_with_op(INDEXED_OP_TEMPLATE:format("y[n] += p[n]"), MISMATCHED_INPUTS, "y = own(a, b)"),
      "'p' has the shape [2, 3], which its 1 indices do not fit",
    },
  }) do
    it("says: " .. case[2], function()
      assert.matches(case[2], Support.refusal(case[1]), 1, true)
    end)
  end
end)

describe("a spec's own op", function()
  it("hides a built-in one from the spec, but not from other built-in ops", function()
    local text = Support.spec({ "x: f32[8]" }, "y = sigmoid(x)")
      .. "ops:\n  exp:\n    inputs: [x]\n    formula: y = 12345 * exp(x)\n"
    assert.not_matches("12345", Support.source(text))
    assert.matches("12345", Support.source((text:gsub("sigmoid", "exp"))))
  end)

  it("reads a flag however YAML spells it", function()
    local function build_spec(flag)
      return Support.spec({ "x: f32[8]" }, "y = total(x, x, x)")
        .. ("ops:\n  total:\n    inputs: [a, b]\n    variadic: %s\n    formula: y = a + b\n"):format(flag)
    end
    for _, flag in ipairs({ "true", "True", "yes", "ON" }) do
      assert.matches("k_forward", Support.source(build_spec(flag)))
    end
    assert.matches("takes", Support.refusal(build_spec("no")))
    assert.matches(":12:15: expected true or false for variadic, but found 'ture'", Support.refusal(build_spec("ture")))
  end)
end)

describe("an argument that makes no sense", function()
  for body, message in pairs({
    ["y = conv(x, x, group=0)"] = "divided by zero",
    ["y = x * scaled(n, 1e300)"] = "expected a whole number",
    ["y = x * results_wanted()"] = "only a node of a model",
  }) do
    it("refuses " .. body, function()
      assert.matches(message, Support.refusal(Support.spec({ "x: f32[n, 2, 3]" }, body)))
    end)
  end
end)
