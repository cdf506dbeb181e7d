local List = require("gen.support.list")
local Support = require("tests.support")

local function list_writer_families(name, text)
  return List.filter_map(Support.steps(text, "forward"), function(step)
    return step.stores and step.stores[1].tensor.argument and step.stores[1].tensor.name == name and step.family or nil
  end)
end

describe("a state that is assigned several times", function()
  it("has only its windows written", function()
    local body = "y = x\nfor i in 0..2:\n  s = slice_set(s, y, starts=[at + i])\n  y = reduce_sum(s, axes=[0])"
    local text = Support.spec({ "x: f32[1, 8]" }, body, "sizes: [at]\nstate:\n  s: f32[99, 8]")
    assert.same({ "scatter", "scatter", "scatter" }, list_writer_families("s", text))
  end)

  it("has the same when each position must be checked", function()
    local body = "y = x\nfor i in 0..1:\n  s = tensor_scatter(s, y, at + i)\n  y = reduce_sum(s, axes=[1])"
    local text = Support.spec({ "x: f32[2, 1, 8]", "at: i64[2]" }, body, "state:\n  s: f32[2, 99, 8]")
    assert.same({ "scatter", "scatter" }, list_writer_families("s", text))
  end)
end)
