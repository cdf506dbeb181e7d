local Expr = require("gen.ir.expr")
local List = require("gen.support.list")
local ScatterSolver = require("gen.ir.scatter_solver")
local Size = require("gen.ir.size")
local Support = require("tests.support")

local function count_contractions(steps)
  return #List.filter(steps, function(step)
    return step.family == "contract"
  end)
end

describe("differentiation", function()
  local LAYER_INPUTS = { "x: f32[16, 16]", "u: f32[16, 16]", "v: f32[16, 16]" }

  it("builds only the gradients that are asked for", function()
    for wrt, expected_count in pairs({ ["[v]"] = 1, ["[u]"] = 2, ["[x, u, v]"] = 4 }) do
      assert.equal(
        expected_count,
        count_contractions(
          Support.steps(Support.spec(LAYER_INPUTS, "y = tanh(x @ u) @ v", "grad: " .. wrt), "backward")
        )
      )
    end
  end)

  it("marks each step with the gradients that need it", function()
    local steps = Support.steps(Support.spec(LAYER_INPUTS, "y = x @ u + v", "grad: [x, u]"), "backward")
    assert.same(
      { "grad_u", "grad_x" },
      List.sort_by(
        List.unique(List.map(steps, function(step)
          return table.concat(List.pluck(step.execution_scope.needs, "name"), " ")
        end)),
        tostring
      )
    )
  end)

  it("uses a declared derivative, which here needs no second tanh", function()
    local source = Support.source(Support.spec({ "x: f32[8]" }, "y = tanh(x)", "grad: [x]"))
    assert.equal(1, select(2, source:gsub("opf_tanh", "")))
  end)

  it("keeps a product with zero, since the other factor may be NaN", function()
    assert.matches("_mm256_mul_ps", Support.source(Support.spec({ "x: f32[8]" }, "y = 0 * x")))
  end)
end)

describe("solving a scatter", function()
  local o, k = Size.counter("o", 5), Size.counter("k", 3)
  local function solve_scatter(index, size)
    return ScatterSolver.solve({
      shape = { size },
      index = { index },
      variables = { o, k },
      reducer = "sum",
      body = Expr.const("f32", 1),
    })
  end

  it("leaves a window's taps as the terms", function()
    local statement = solve_scatter(o + k - 1, 5)
    assert.same(
      { 1, 1, 3 },
      { #statement.parallel_axes, #statement.reduction_axes, statement.reduction_axes[1].extent }
    )
  end)

  it("needs no sum where windows do not overlap", function()
    assert.equal(0, #solve_scatter(3 * o + k, 15).reduction_axes)
    assert.equal(0, #solve_scatter(3 * o + k, 16).reduction_axes)
  end)

  it("visits only the taps of each phase of a stride", function()
    assert.equal(2, solve_scatter(2 * o + k, 11).reduction_axes[1].extent)
  end)

  it("stays a scatter where the index is not affine", function()
    assert.is_true(solve_scatter(o * o + k, 20).sequential_kind == "scatter")
  end)
end)
