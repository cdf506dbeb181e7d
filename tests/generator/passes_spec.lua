local Expr = require("gen.ir.expr")
local Generate = require("gen.generate")
local List = require("gen.support.list")
local Size = require("gen.ir.size")
local Spec = require("gen.frontend.parse.spec")
local Support = require("tests.support")
local Targets = require("gen.target.registry")
local format_ir = require("gen.ir.printer")
local verify_ir = require("gen.ir.verifier")

local function compile_spec(text, target_name, observer)
  local spec = Spec.parse(text, "k.yaml")
  Generate.build_interface(spec, spec.kernels[1], Targets.get(target_name), "k", {}, observer)
end

local function print_pass(pass_name, text, target_name)
  local previous, before, after
  compile_spec(text, target_name or "avx2", function(name, form, ir)
    verify_ir(name, form, ir)
    local printed = format_ir(form, ir)
    if name == pass_name then
      before, after = previous, printed
    end
    previous = printed
  end)
  return before, after
end

local DENSE = Support.spec({ "x: f32[4, 16]" }, "y = relu(x @ w + b)", "consts:\n  w: f32[16, 8]\n  b: f32[8]")
local CONVOLUTION =
  Support.spec({ "x: f32[1, 32, 16, 16]" }, "y = conv(x, w, pads=[1, 1, 1, 1])", "consts:\n  w: f32[32, 32, 3, 3]")
local SOFTMAX = Support.spec({ "x: f32[4096, 256]" }, "y = softmax(x)")

-- Each pass must add `added` to the printed IR, or remove `removed` from it.
local CASES = {
  { pass = "inline", spec = DENSE, added = "y[i, j] = larger(0, (matmul_y[i, j] + b[j]))" },
  {
    pass = "fold_weight_scale",
    spec = Support.spec({ "x: f32[4, 16]" }, "y = (x @ w) * s", "consts:\n  w: f32[16, 8]\n  s: f32[8]"),
    added = "w.2[n, k] = (w[k, n] * s[n])",
  },
  { pass = "winograd", spec = CONVOLUTION, added = "x_verdict" },
  {
    pass = "integer_contraction",
    spec = Support.spec(
      { "x: i8[32, 64]" },
      "y = dequantize_linear(x, 0.5) @ dequantize_linear(w, 0.25)",
      "consts:\n  w: i8[64, 32]"
    ),
    added = "dot_pairs(",
  },
  {
    pass = "split_reduction",
    spec = Support.spec({ "x: f32[8192, 64]" }, "y = reduce_sum(x, axes=[0])"),
    added = "_rows",
  },
  { pass = "layout", spec = CONVOLUTION, added = "contiguous axis" },
  { pass = "alias", spec = DENSE, added = "alias of y.2" },
  {
    pass = "concat_in_place",
    spec = Support.spec({ "x: f32[8, 64]", "w: f32[64, 64]" }, "y = concat(x @ w, exp(x) @ w, axis=0) @ w"),
    added = "at [8, 0]",
  },
  { pass = "build_nests", target = "reference", spec = DENSE, added = "matmul_y[8 * m + n] = total" },
  { pass = "fuse", spec = DENSE, added = "y[8 * m + n] = larger(0, (total + b[n]))" },
  {
    pass = "polyphase",
    spec = Support.spec(
      { "x: f32[1, 16, 16, 16]" },
      "y = conv(x, w, strides=[2, 2], pads=[1, 1, 1, 1])",
      "consts:\n  w: f32[16, 16, 3, 3]\ngrad: [x]"
    ),
    removed = "phase < 2",
  },
  { pass = "remove_empty", spec = Support.spec({ "x: f32[0, 4]" }, "y = -x"), removed = "y[" },
  {
    pass = "partition",
    spec = Support.spec({ "x: f32[8, 64]", "z: f32[8, 64]" }, "y = exp(concat(x, z, axis=1))"),
    removed = " else ",
  },
  { pass = "tile_and_fuse", spec = SOFTMAX, added = "end of row tiles band < " },
  { pass = "schedule", spec = DENSE, added = "loops: m by 4, n by 8 vector, k by 1" },
  { pass = "schedule", target = "opencl", spec = SOFTMAX, added = "{forward, reduce}" },
  { pass = "copy_consts", spec = DENSE, added = "b[i] = b.2[i]" },
  { pass = "nest_steps", spec = SOFTMAX, removed = "end of row tiles" },
  { pass = "parallelize", spec = SOFTMAX, added = "{parallel}" },
}

describe("the printed IR", function()
  for _, case in ipairs(CASES) do
    it(("shows the effect of the pass %s on %s"):format(case.pass, case.target or "avx2"), function()
      local before, after = print_pass(case.pass, case.spec, case.target)
      assert.no.matches(case.added or case.removed, case.added and before or after, 1, true)
      assert.matches(case.added or case.removed, case.added and after or before, 1, true)
    end)
  end

  it("is covered by a case for every pass", function()
    local tested = List.concat({ "program" }, List.pluck(CASES, "pass"))
    for _, target_name in ipairs({ "avx2", "opencl", "reference" }) do
      compile_spec(DENSE, target_name, function(name)
        assert.truthy(List.index_of(tested, name), name)
      end)
    end
  end)
end)

describe("the verifier", function()
  local function assert_rejected(pass_name, expected_message, corrupt_ir)
    local _, message = pcall(compile_spec, DENSE, "avx2", function(name, form, ir)
      if name == pass_name then
        corrupt_ir(ir, ir[#ir])
      end
      verify_ir(name, form, ir)
    end)
    assert.matches(("invalid IR after the pass '%s': %s"):format(pass_name, expected_message), message, 1, true)
  end

  it("rejects a tensor that is read before its definition", function()
    assert_rejected("inline", "'x' is read before it is defined", function(tensors)
      table.insert(tensors, table.remove(tensors, 1))
    end)
  end)

  it("rejects a statement of the wrong type", function()
    assert_rejected("inline", "the tensor has type i32, but its statement computes f32", function(_, tensor)
      tensor.type = "i32"
    end)
  end)

  it("rejects a statement of the wrong rank", function()
    assert_rejected("inline", "the tensor has rank 1, but its statement has 2 indices", function(_, tensor)
      tensor.shape = { 32 }
    end)
  end)

  it("rejects an unbound loop variable", function()
    assert_rejected("fuse", "no loop binds the variable 'unbound'", function(_, nest)
      nest.stores[1].value = Expr.cast(Size.counter("unbound", 4), "f32")
    end)
  end)

  it("rejects a step without a loop family", function()
    assert_rejected("schedule", "the step has no loop family", function(_, step)
      step.family = nil
    end)
  end)
end)
