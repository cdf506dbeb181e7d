local Arena = require("gen.schedule.memory.arena")
local List = require("gen.support.list")
local Size = require("gen.ir.size")
local Support = require("tests.support")

local MISH_OP = "ops:\n  mish:\n    inputs: [x]\n    formula: y = x * tanh(softplus(x))\n"
local DENSE_INPUTS = { "x: f32[n, 32]", "w: f32[32, 32]", "b: f32[32]" }

describe("fusion", function()
  for _, case in ipairs({
    { { "x: f32[n]" }, "h = exp(x)\ny = h * tanh(h) + 1", "map" },
    { DENSE_INPUTS, "y = x + mish(dense(x, w, b))", "contract" },
    { { "x: f32[n, 100]" }, "y = sqrt(reduce_sum(x * x, axes=[1]))", "reduce" },
    { { "x: f32[n, 100]" }, "y = reduce_mean(x, axes=[0])", "window" },
    { { "x: f32[16, 24]" }, "y = transpose(x)", "transpose" },
    { { "x: f32[n, 4, 8]" }, "y = flatten(relu(x))", "map" },
    { DENSE_INPUTS, "y = concat(relu(x @ w), x @ w + b, axis=1)", "contract" },
    { DENSE_INPUTS, "y = concat(relu(x @ w), -x @ w + b, axis=1)", "contract map contract" },
    { DENSE_INPUTS, "unused = x @ w\ny = -x", "map" },
  }) do
    it(("runs %q as %s"):format(case[2], case[3]), function()
      assert.equal(case[3], Support.families(Support.spec(case[1], case[2]) .. MISH_OP))
    end)
  end

  it("updates a param in the loops of its gradient", function()
    local text = Support.spec(
      { "x: f32[16, 32]" },
      "y = reduce_sum(tanh(x @ w))",
      "params:\n  w: f32[32, 32]\ntrain:\n  loss: y\n  optimizer: adam()"
    )
    local step = List.find(Support.steps(text, "train_step"), function(candidate)
      return List.index_of(List.pluck(List.pluck(candidate.stores, "tensor"), "name"), "w")
    end)
    assert.same({ "contract", 3 }, { step.family, #step.stores })
  end)

  it("leaves what depends only on consts to prepare", function()
    local text = Support.spec({ "x: f32[n, 32]" }, "y = x @ transpose(tanh(w))", "consts:\n  w: f32[32, 32]")
    assert.equal("contract", Support.families(text))
  end)
end)

describe("the whole table", function()
  local function get_workspace_size(inputs, body, extra_yaml)
    local plan = Support.interface(Support.spec(inputs, body, extra_yaml)).plan
    return plan.entries[#plan.entries].workspace
  end

  it("gives attention and its gradient memory that is linear in the length", function()
    local function get_size_at_length(length)
      return get_workspace_size(
        { ("x: f32[1, 2, %d, 16]"):format(length) },
        "y = attention(x, x, x, is_causal=1)",
        "grad: [x]"
      )
    end
    assert.is_true(get_size_at_length(8 * 960) <= 8.1 * get_size_at_length(960))
  end)

  it("keeps no more of a softmax's passes than one band", function()
    assert.is_true(get_workspace_size({ "x: f32[1000, 1000]" }, "y = softmax(x)") < 32 << 10)
  end)

  it("writes only the window of a state", function()
    local text = Support.spec(
      { "x: f32[1, 8]" },
      "s = slice_set(s, x, starts=[at])\ny = s[0]",
      "sizes: [at]\nstate:\n  s: f32[99, 8]"
    )
    assert.equal("scatter map", Support.families(text))
  end)

  it("gives a composition the code of what it is made of", function()
    local function generate_code(body)
      return (Support.source(Support.spec({ "x: f32[n]" }, body)):gsub("/%*.-%*/", ""))
    end
    assert.equal(generate_code('y = gelu(x, approximate="tanh")'), generate_code("y = gelu_fast(x)"))
  end)

  it("runs a concatenation and a padding without masks", function()
    local source =
      Support.source(Support.spec({ "x: f32[9, 64]" }, "y = pad(concat(x, -x, axis=1), pads=[1, 8, 1, 8])"))
    assert.not_matches("opf_lanes", source)
  end)

  for _, case in ipairs({
    { "x: f32[99]", "y = sin(x) + acosh(x) + fmod(x, 3)" },
    { "x: i32[99]", "y = bitwise_xor(x / 7, x % 5)" },
    { "x: i64[99]", "y = abs(x) * x > 3" },
    { "x: f32[99]", "y = quantize_linear(x, 0.1)" },
    { "x: f32[99]", "y = dropout(x, training_mode=1)" },
    { "x: f32[99]", "y = cumsum(x, axis=0)" },
    { "x: f32[99]", "y = argmax(x)" },
  }) do
    it("vectorises " .. case[2], function()
      for _, step in ipairs(Support.steps(Support.spec({ case[1] }, case[2]))) do
        assert.is_true(#step.parallel_axes + #step.reduction_axes == 0 or step.isa.lanes > 1, step.family)
      end
    end)
  end
end)

describe("layout", function()
  it("converts nothing between convolutions", function()
    local body = "h = relu(conv(x, w, pads=[1, 1, 1, 1]))\nh = relu(conv(h, w, pads=[1, 1, 1, 1]))\ny = conv(h, w)"
    local steps = Support.steps(Support.spec({ "x: f32[2, 16, 10, 10]" }, body, "consts:\n  w: f32[16, 16, 3, 3]"))
    -- The error estimates of Winograd's algorithm have no channel axis, and transpose their own small tensors.
    local families = table.concat(
      List.filter_map(steps, function(step)
        return not step.stores[1].tensor.name:find("_error_copy$")
            and not step.stores[1].tensor.name:find("_window_max_copy$")
            and step.family
          or nil
      end),
      " "
    )
    assert.not_matches("transpose", families:match("contract.*contract"))
  end)

  it("keeps a transpose apart from the map that needs it", function()
    assert.equal(
      "transpose map",
      Support.families(Support.spec({ "a: f32[64, 64]", "b: f32[64, 64]" }, "y = a + transpose(b)"))
    )
  end)

  it("vectorises every step of a network, with sizes known or not", function()
    for _, dims in ipairs({ {}, { batch = 32 } }) do
      local plan = Support.interface(
        require("gen.support.files").read_installed("examples/fashion_mnist/cnn.yaml"),
        "avx2",
        dims
      ).plan
      for _, step in ipairs(require("gen.schedule.plan").list_nests(plan.entries[3].steps)) do
        local iteration_count =
          Size.estimate(Size.product(List.pluck(List.concat(step.parallel_axes, step.reduction_axes), "extent")))
        assert.is_true(iteration_count <= 64 or step.isa.lanes == 8, table.concat(step.origins))
      end
    end
  end)
end)

describe("the memory plan", function()
  local CHAIN_BODY = "y = x\nfor i in 1..20:\n  y = y @ w"

  it("reuses the memory of dead tensors", function()
    local forward = Support.interface(Support.spec(DENSE_INPUTS, CHAIN_BODY), "avx2", { n = 8 }):entry("forward")
    assert.equal(2 * 8 * 32 * 4, forward.workspace)
  end)

  it("never overlaps live tensors, whatever the run-time sizes", function()
    math.randomseed(3)
    local n, m = Size.symbol("n"), Size.symbol("m")
    local live_ranges = List.build(60, function()
      local first, shape = math.random(40), { ({ 1, n, m, n * m })[math.random(4)], math.random(900) }
      return { tensor = { type = "f32", shape = shape }, first = first, last = first + math.random(0, 6) }
    end)
    local arena, sizes = Arena.plan({ live_ranges })
    for _, values in ipairs({ { 1, 1 }, { 1, 500 }, { 300, 2 }, { 64, 64 } }) do
      local function evaluate_size(size)
        return Size.map(size, function(symbol)
          return values[symbol == n and 1 or 2]
        end)
      end
      for index, a in ipairs(live_ranges) do
        local start, bytes = evaluate_size(arena.offsets[a.tensor]), evaluate_size(4 * Size.product(a.tensor.shape))
        assert.is_true(start + bytes <= evaluate_size(sizes[1]))
        for other_index, b in ipairs(live_ranges) do
          local relative_offset = evaluate_size(arena.offsets[b.tensor]) - start
          assert.is_false(
            other_index ~= index
              and a.first <= b.last
              and b.first <= a.last
              and relative_offset >= 0
              and relative_offset < bytes
          )
        end
      end
    end
  end)

  it("keeps what backward needs, and no more", function()
    local function get_forward_workspace_size(wrt)
      return Support.interface(Support.spec(DENSE_INPUTS, CHAIN_BODY, "grad: " .. wrt), "avx2", { n = 8 })
        :entry("forward").workspace
    end
    local stamp_bytes = 64
    assert.same(
      { stamp_bytes + 2 * 1024, stamp_bytes + 19 * 1024 },
      { get_forward_workspace_size("[x]"), get_forward_workspace_size("[w]") }
    )
  end)
end)

describe("a large image in Winograd's algorithm", function()
  it("is transformed a band of tiles at a time", function()
    local body = 'y = conv(x, w, pads=[1, 1, 1, 1], layout="NHWC")'
    local spec = Support.spec({ "x: f32[1, 224, 224, 64]" }, body, "consts:\n  w: f32[64, 64, 3, 3]")
    assert.is_true(Support.interface(spec):entry("forward").workspace < 1.2 * 4 * 224 * 224 * 64)
  end)
end)
