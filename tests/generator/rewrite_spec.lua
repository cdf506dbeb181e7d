local Bilinear = require("gen.transforms.winograd.bilinear")
local Generate = require("gen.generate")
local List = require("gen.support.list")
local Plan = require("gen.schedule.plan")
local Spec = require("gen.frontend.parse.spec")
local Support = require("tests.support")
local Targets = require("gen.target.registry")

describe("Winograd's matrices", function()
  it("pair each output and tap with its own input, and no other", function()
    for stride = 1, 3 do
      for tap_count = 1, 7 do
        for output_count = 1, 5 do
          local matrices = Bilinear.new(output_count, tap_count, stride)
          for case = 0, matrices and output_count * tap_count * #matrices.window[1] - 1 or -1 do
            local output, tap, input, total =
              case % output_count, case // output_count % tap_count, case // (output_count * tap_count), 0
            for point, row in ipairs(matrices.window) do
              total = total + row[input + 1] * matrices.taps[point][tap + 1] * matrices.outputs[point][output + 1]
            end
            assert.near(input == stride * output + tap and 1 or 0, total, 1e-12)
          end
        end
      end
    end
    assert.equal(6, #Bilinear.new(4, 3, 1).window)
  end)
end)

describe("the kernels of products.yaml", function()
  local rewrite_predicates = {
    winograd = function(step)
      return step.family == "checked"
    end,
    sliding = function(step)
      return step.sliding
    end,
    integer = function(step)
      return step.family == "contract" and step.term.op == "dot_pairs"
    end,
    partial = function(step)
      return step.stores[1].tensor.name:find("_rows$")
    end,
  }
  local spec = Spec.read("tests/specs/products.yaml")
  for _, kernel in ipairs(spec.kernels) do
    it("take their rewrite: " .. kernel.name, function()
      local interface =
        Generate.build_interface(spec, kernel, Targets.get("avx2"), "k", { dims = { a = 3, h = 5, w = 5 } })
      assert.no.same(
        {},
        List.filter(Plan.list_nests(interface:entry("forward").steps), rewrite_predicates[kernel.name:match("%a+")])
      )
    end)
  end
end)

describe("a convolution", function()
  local function build_conv_spec(input_shape, filter_shape, attributes)
    return Support.spec(
      { "x: f32" .. input_shape },
      ("y = conv(x, w, %s)"):format(attributes),
      "consts:\n  w: f32" .. filter_shape
    )
  end

  it("stays direct where it has few channels", function()
    assert.no.matches(
      "checked",
      Support.families(build_conv_spec("[1, 3, 64, 64]", "[8, 3, 3, 3]", "pads=[1, 1, 1, 1]"))
    )
  end)

  it("keeps only a band of its points in the workspace", function()
    local forward = Support.interface(build_conv_spec("[1, 224, 224, 64]", "[64, 64, 3, 3]", 'layout="NHWC"'))
      :entry("forward")
    assert.is_true(forward.workspace + forward.scratch_size < 1.25 * 224 * 224 * 64 * 4)
  end)

  it("has an input gradient with no guard, when it is strided", function()
    local text = build_conv_spec("[1, 16, 16, 16]", "[16, 16, 3, 3]", "strides=[2, 2], pads=[1, 1, 1, 1]")
      .. "    grad: [x]\n"
    local contractions = List.filter(Support.steps(text, "backward"), function(step)
      return step.family == "contract"
    end)
    assert.same({ "mul", "mul", "mul", "mul" }, List.pluck(List.pluck(contractions, "term"), "op"))
  end)
end)
