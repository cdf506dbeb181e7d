local List = require("gen.support.list")
local Support = require("tests.support")

local function build_training_spec(inputs, body, params, extra_yaml)
  return Support.spec(
    inputs,
    body,
    ("params:\n  %s\ntrain:\n  loss: y\n  optimizer: adam()\n%s"):format(params, extra_yaml or "")
  )
end

local function list_stored_tensors(step)
  return List.pluck(List.pluck(step.stores or {}, "tensor"), "name")
end

local function find_writer(name, text, entry)
  return List.find(Support.steps(text, entry), function(step)
    return List.index_of(list_stored_tensors(step), name)
  end)
end

describe("bands", function()
  it("hold all the passes of a softmax over a run-time number of rows", function()
    local plan = Support.interface(Support.spec({ "x: f32[n, 512]" }, "y = softmax(x)")).plan
    assert.equal(1, #plan.entries[2].steps)
    assert.is_true(plan.entries[2].workspace <= 16384)
  end)

  it("are found quickly for a prime number of rows", function()
    local text = Support.spec({ "x: f32[1000000007, 1031]", "w: f32[1031, 1031]" }, "y = softmax(x @ w) @ w")
    assert.is_true(Support.interface(text).plan.entries[2].workspace < 1 << 30)
  end)
end)

describe("an activation's slope", function()
  local BODY = "h = gelu(x @ w)\ny = reduce_sum_square(h @ w)"

  it("is computed beside it in training", function()
    local step = find_writer("h", build_training_spec({ "x: f32[16, 32]" }, BODY, "w: f32[32, 32]"), "train_step")
    assert.same({ "h", "h_slope" }, list_stored_tensors(step))
  end)

  it("costs nothing where backward may never be called", function()
    assert.is_nil(
      find_writer("h_slope", Support.spec({ "x: f32[16, 32]", "w: f32[32, 32]" }, BODY, "grad: [w]"), "forward")
    )
  end)
end)

describe("a clipped update", function()
  it("is one pass", function()
    local text =
      build_training_spec({ "x: f32[16, 256]" }, "y = reduce_sum(tanh(x @ w))", "w: f32[256, 256]", "  clip_norm: 1")
    assert.same({ "w_exp_avg", "w_exp_avg_sq", "w" }, list_stored_tensors(find_writer("w", text, "train_step")))
  end)

  it("keeps the layout of the param", function()
    local body = "y = reduce_sum(tanh(conv(x, w)))"
    local text = build_training_spec({ "x: f32[8, 32, 9, 9]" }, body, "w: f32[32, 32, 3, 3]", "  clip_norm: 1")
    assert.equal("map", find_writer("w", text, "train_step").family)
  end)
end)
