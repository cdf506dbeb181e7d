-- Tests the commands with `--target library`. `CC=false` checks that none of them invokes a C compiler.
local List = require("gen.support.list")
local Npy = require("gen.frontend.parse.npy")
local Support = require("tests.support")
local json = require("dkjson")

local TRAINING_SPEC = [[
kernels:
  k:
    inputs: {x: "f32[n, 3]"}
    params: {w: "f32[3, 2] = normal(0.5)", b: "f32[2] = uniform(0.1)"}
    state: {seen: "f32[2]"}
    body: |
      y = dropout(tanh(x @ w + b), ratio=0.25)
      seen = seen + reduce_sum(y, axes=[0], keepdims=0)
      loss = reduce_mean((y - 1) ^ 2)
    outputs: [loss]
    grad: [w]
    train: {loss: loss, optimizer: "adam(lr=0.1)", clip_norm: 0.5}
]]

describe("the target library", function()
  local directory = Support.folder_for_each(before_each, after_each)

  local function build_command(arguments)
    return ("CC=false opforge %s --target library"):format(arguments)
  end

  local function list_step_names(entry)
    return List.map(entry.steps, function(step)
      return step.family .. " " .. step.name:match("^[^:]*")
    end)
  end

  before_each(function()
    directory:save("x.npy", { 2, 3 }, { 1, -2, 3, 0, 5, -6 })
  end)

  it("runs both passes, with ops and formulas", function()
    directory:write("k.yaml", Support.spec({ "x: f32[n, 3]" }, "r = relu(x) * x\ny[i] += r[i, j] / n", "grad: [x]"))
    directory:save("dy.npy", { 2 }, { 1, 10 })
    directory:succeeds(
      build_command("run k.yaml --in x=x.npy --in grad_y=dy.npy --out y=y.npy --out grad_x=dx.npy --threads 3")
    )
    assert.same({ 5, 12.5 }, (directory:load("y.npy")))
    assert.same({ 1, 0, 3, 0, 50, 0 }, (directory:load("dx.npy")))
  end)

  for _, call in ipairs({
    { "x: f32[3, 6, 7, 9]", "w: f32[35, 6, 3, 3]", body = "y = conv(x, w, pads=[1, 1, 1, 1])" },
    {
      "x: f32[3, 9, 6, 5]",
      "w: f32[9, 11, 4, 4]",
      body = "y = conv_transpose(x, w, strides=[2, 2], pads=[1, 1, 1, 1])",
    },
  }) do
    it("agrees with the reference in the whole kernel for " .. call.body, function()
      directory:write("k.yaml", Support.spec({ call[1], call[2] }, call.body, "grad: [x, w]"))
      assert.matches("ok", directory:succeeds(build_command("check k.yaml --threads 2")))
    end)
  end

  it("starts, draws and trains as generated code does", function()
    directory:write("k.yaml", TRAINING_SPEC)
    local run_command = "run k.yaml --in x=x.npy --train 5 --out w=w%s.npy --out seen=seen%s.npy"
    directory:succeeds(build_command(run_command:format("", "")))
    directory:succeeds("CFLAGS=-O0 opforge " .. run_command:format("_c", "_c") .. " --target c")
    for _, name in ipairs({ "w", "seen" }) do
      for index, value in ipairs((directory:load(name .. "_c.npy"))) do
        assert.near(value, directory:load(name .. ".npy")[index], 1e-5)
      end
    end
  end)

  it("keeps the meaning of a named size that happens to be 1", function()
    directory:write("k.yaml", Support.spec({ "x: f32[n, 1, 2]" }, "y = squeeze(x)"))
    directory:save("x.npy", { 1, 1, 2 }, { 1, 2 })
    directory:succeeds(build_command("run k.yaml --in x=x.npy --out y=y.npy"))
    assert.same({ { 1, 2 }, { 1, 2 } }, { directory:load("y.npy") })
  end)

  it("sends no gradient past a stop_gradient", function()
    directory:write("k.yaml", Support.spec({ "x: f32[2]" }, "y = x + stop_gradient(sqrt(x))", "grad: [x]"))
    directory:save("x.npy", { 2 }, { 0, 4 })
    directory:succeeds(build_command("run k.yaml --in x=x.npy --in grad_y=x.npy --out grad_x=dx.npy"))
    assert.same({ 0, 4 }, (directory:load("dx.npy")))
  end)

  it("reports a bad index from an op or a formula, and writes nothing", function()
    directory:write("at.npy", Npy.encode("i32", { 1 }, string.pack("i4", 2)))
    for _, body in ipairs({ "y = gather(x, at)", "y[i, j] = x[at[i], j]" }) do
      directory:write("k.yaml", Support.spec({ "x: f32[2, 3]", "at: i32[1]" }, body))
      assert.matches(
        "index out of range",
        directory:fails(1, build_command("run k.yaml --in x=x.npy --in at=at.npy --out y=y.npy"))
      )
      assert.is_nil(directory:read("y.npy"))
    end
  end)

  it("checks a kernel, and finds a wrong derivative", function()
    directory:write("k.yaml", TRAINING_SPEC)
    assert.matches("k %(n=%d+%): ok", directory:succeeds(build_command("check k.yaml")))
    local wrong_derivative_op = "ops: {twice: {inputs: [x], formula: y = 2 * x, derivatives: {x: 3 * dy}}}"
    directory:write("k.yaml", Support.spec({ "x: f32[5]" }, "y = twice(x)", "grad: [x]") .. wrong_derivative_op)
    assert.matches("finite differences give", directory:fails(1, build_command("check k.yaml")))
  end)

  it("times each call, with the library's count of its work", function()
    directory:write("k.yaml", Support.spec({ "x: f32[n, 8]", "w: f32[8, 4]" }, "y = relu(x @ w)", "grad: [w]"))
    local report = json.decode(directory:succeeds(build_command("bench k.yaml --size n=2 --seconds 0.01 --json"))) --[[@as table]]
    local forward, backward = table.unpack(report.kernels[1].entries)
    assert.same({ "call matmul", "call relu" }, list_step_names(forward))
    assert.same({ "call relu_backward", "call matmul_backward" }, list_step_names(backward))
    assert.equal(4 * (2 * 8 + 8 * 4 + 2 * 4), forward.steps[1].bytes)
    assert.is_true(forward.seconds > 0 and report.kernels[1].peak_gflops > 0)
  end)

  it("records a golden, and notices other numbers", function()
    directory:write("k.yaml", TRAINING_SPEC)
    directory:succeeds(build_command("golden record k.yaml -o kept"))
    directory:succeeds(build_command("golden check k.yaml kept --exact"))
    directory:write("k.yaml", (TRAINING_SPEC:gsub("y %- 1", "y - 2")))
    assert.matches("the numbers on library changed", directory:fails(1, build_command("golden check k.yaml kept")))
  end)

  it("refuses what it does not have", function()
    directory:write("k.yaml", Support.spec({ "x: f32[2]" }, "y = -x"))
    assert.matches("abacus", directory:fails(1, "OPFORGE_BACKEND=abacus " .. build_command("check k.yaml")))
    assert.matches("are for generated code", directory:fails(1, build_command("check k.yaml --blas")))
  end)
end)
