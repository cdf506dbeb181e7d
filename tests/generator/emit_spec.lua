local Identifiers = require("gen.support.identifiers")
local OpTable = require("gen.frontend.parse.op_table")
local Support = require("tests.support")
local Targets = require("gen.target.registry")
local format_literal = require("gen.codegen.literal")

describe("generated C", function()
  local MATMUL_SPEC = Support.spec({ "a: f32[12, 40]", "b: f32[40, 16]" }, "y = a @ b")

  it("has unrolled intrinsics for avx2, and none for c", function()
    assert.is_true(select(2, Support.source(MATMUL_SPEC):gsub("_mm256_fmadd_ps", "")) >= 12)
    assert.not_matches("_mm", Support.source(MATMUL_SPEC, "c"))
  end)

  it("has the spec's line above its step", function()
    assert.matches("/%* y = a @ b %*/\nOPF_AVX2 OPF_STEP void", Support.source(MATMUL_SPEC))
  end)

  it("has a repeated loop nest once", function()
    local source =
      Support.source(Support.spec({ "x: f32[8, 8]", "w: f32[8, 8]" }, "y = x\nfor i in 1..9:\n  y = tanh(y @ w)"))
    assert.equal(1, select(2, source:gsub("OPF_STEP", "")))
  end)

  it("indexes in 64 bits", function()
    local source = Support.source(Support.spec({ "x: f32[70000, 40000]" }, "y = -x"), "c")
    assert.matches("for %(int64_t j = .*x%[8 %* j %+ lane%]", source)
  end)

  it("has constants with the right bits", function()
    local literals = {
      format_literal("f32", 1e-12),
      format_literal("f32", 16777215),
      format_literal("f32", -math.huge),
      format_literal("f64", 0.1),
      format_literal("f32", 3),
    }
    assert.same({ "1e-12f", "16777215.0f", "(-INFINITY)", "0.1", "3.0f" }, literals)
    assert.equal("(-9223372036854775807 - 1)", format_literal("i64", math.mininteger))
  end)

  it("keeps an optimizer's constants in float64 for float64 params", function()
    local train = "params:\n  w: f64[4]\ntrain:\n  loss: y\n  optimizer: sgd(momentum=0.5, dampening=0.3)"
    assert.not_matches("float %*restrict", Support.source(Support.spec({ "x: f64[4]" }, "y = x @ w", train)))
  end)

  it("keeps text in a comment as text", function()
    assert.equal("/* * / x / *  ? ? / */", Identifiers.escape_comment("*/ x /*\\\n??/"))
  end)

  it("keeps text in a string as text", function()
    assert.equal('"a\\042\\134\\077\\0121"', Identifiers.quote_string('a"\\?\n1'))
  end)

  it("gives names that clash distinct C names", function()
    local items = { { name = "fc.w" }, { name = "fc_w" }, { name = "0" }, { name = "float" }, { name = "opf_min" } }
    local names = Identifiers.new({}):allocate_all(items)
    assert.same(
      { "fc_w_1", "fc_w", "v_0", "float_", "v_opf_min" },
      { names[items[1]], names[items[2]], names[items[3]], names[items[4]], names[items[5]] }
    )
  end)
end)

describe("the table", function()
  it("has a doc line for every op", function()
    for _, name in ipairs(OpTable.get_builtin().names) do
      assert.matches("%.$", OpTable.get_builtin():find(name).source.doc.text)
    end
  end)
end)

describe("the native target", function()
  it("is the widest instruction set that the CPU has", function()
    local original_is_supported = Targets.is_supported_by_host
    finally(function()
      Targets.is_supported_by_host = original_is_supported
    end)
    for expected, supported in pairs({
      avx512 = { avx512 = true, avx2 = true, c = true },
      avx2 = { avx2 = true, c = true },
      neon = { neon = true, c = true },
      c = { c = true },
    }) do
      Targets.is_supported_by_host = function(target)
        return supported[target.name]
      end
      assert.equal(expected, Targets.get("native").name)
    end
  end)
end)
