local List = require("gen.support.list")
local Support = require("tests.support")
local tablex = require("pl.tablex")

describe("the buffer prepared", function()
  local function build_plan(input, body, consts)
    return Support.interface(Support.spec({ input }, body, "consts:\n  " .. table.concat(consts, "\n  "))).plan
  end

  -- The last panel of a packed weight is padded.
  local function assert_size(expected_bytes, plan)
    assert.near(expected_bytes, plan.prepared_size, 0.05 * expected_bytes)
  end

  it("holds what depends on consts and literals", function()
    for _, weight in ipairs({ "dequantize_linear(w, 0.2)", "dequantize_linear(w, 0.2, 3) * range(0.0, 512)" }) do
      local plan = build_plan("x: f32[8, 512]", "y = x @ (" .. weight .. ")", { "w: i8[512, 512]" })
      assert.same({ "contract" }, List.pluck(plan.entries[2].steps, "family"))
    end
  end)

  it("holds no literal that only forward reads", function()
    assert.equal(0, #build_plan("x: f32[512]", "y = x * exp(range(0.0, 512))", { "w: f32[1]" }).entries[1].steps)
  end)

  it("holds packed weights once", function()
    for body, consts in pairs({
      ['y = x @ cast(w, to="f32")'] = { "w: f16[512, 512]" },
      ["y = gemm(x, dequantize_linear(w, scale), trans_b=1)"] = { "w: i8[512, 512]", "scale: f32[512]" },
      ["y = x @ concat(a, b, axis=1)"] = { "a: f32[512, 100]", "b: f32[512, 412]" },
    }) do
      assert_size(4 * 512 * 512, build_plan("x: f32[8, 512]", body, consts))
    end
  end)

  it("keeps the temporaries of large filters where later ones will lie, without inlining them", function()
    local body = "y = conv(conv(conv(x, a, pads=[1, 1, 1, 1]), b, pads=[1, 1, 1, 1]), c, pads=[1, 1, 1, 1])"
    local plan = build_plan(
      "x: f32[1, 64, 28, 28]",
      body,
      { "a: f32[64, 64, 3, 3]", "b: f32[64, 64, 3, 3]", "c: f32[64, 64, 3, 3]" }
    )
    assert_size(3 * 4 * 64 * 64 * (36 + 9), plan)
    assert.is_truthy(List.index_of(List.pluck(tablex.keys(plan.prepared.offsets), "name"), "a_points"))
  end)

  it("holds the filters of Winograd's algorithm transformed, and as they are for the direct sum", function()
    local body = 'y = conv(x, cast(w, to="f32"), pads=[1, 1, 1, 1])'
    assert_size(4 * 64 * 64 * (36 + 9), build_plan("x: f32[1, 64, 56, 56]", body, { "w: f16[64, 64, 3, 3]" }))
  end)
end)
