local List = require("gen.support.list")
local Support = require("tests.support")
local compute_structural_key = require("gen.ir.structural_key")

local function count_distinct_keys(first_layer, second_layer)
  local inputs = { "x: f32[16, 16]", "s: f32[16, 16]", "u: f32[16, 16]", "v: f32[16, 16]" }
  local text = Support.spec(inputs, ("y = %s\nz = %s"):format(first_layer, second_layer)):gsub("%[y%]", "[y, z]")
  local steps = List.filter(Support.steps(text), function(step)
    return step.family == "contract"
  end)
  assert.equal(2, #steps)
  return #List.unique(List.map(steps, compute_structural_key))
end

describe("the structural key", function()
  it("is equal for steps that differ only in their tensors", function()
    assert.equal(1, count_distinct_keys("relu(x @ u)", "relu(s @ v)"))
  end)

  it("differs for another primitive", function()
    assert.equal(2, count_distinct_keys("abs(x @ u)", "-(s @ v)"))
  end)

  it("differs for a constant that differs in its last bit", function()
    assert.equal(2, count_distinct_keys("x @ u + 1.0000001", "s @ v + 1.0000002"))
  end)

  it("differs if one step reads the same tensor twice", function()
    assert.equal(2, count_distinct_keys("x @ u + x", "s @ v + u"))
  end)
end)
