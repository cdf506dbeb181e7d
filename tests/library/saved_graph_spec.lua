local Files = require("gen.support.files")
local Support = require("tests.support")
local quote = require("pl.utils").quote_arg

local PRELUDE = [[
local opforge = require("opforge")
local context = opforge.context()
local graph = context:graph()
local function variable(name, shape, needs_grad)
  local node = graph:variable(name, context:tensor("f32", shape), needs_grad)
  local values, count = graph:edit(node)
  for position = 0, count - 1 do
    values[position] = 2 * math.random() - 1
  end
  return node
end
local function show(name, tensor)
  local values, count = context:values(tensor)
  local list = {}
  for position = 1, count do
    list[position] = ("%.9g"):format(values[position - 1])
  end
  print(("%s = { shape = { %s }, %s },"):format(name, table.concat(opforge.shape(tensor), ", "), table.concat(list, ", ")))
end
]]

describe("a saved graph", function()
  local directory = Support.folder_for_each(before_each, after_each)

  local function prepare_script(script)
    directory:write("build.lua", PRELUDE .. script)
    return ("LUA_PATH=%s luajit build.lua"):format(quote(Files.root .. "/out/lib/?.lua"))
  end

  it("gives the graph's values and gradients", function()
    local printed_tensors = assert(load("return {" .. directory:succeeds(prepare_script([[
      local x, w, top = variable("x", { 2, 2, 4, 4 }), variable("w", { 3, 2, 3, 3 }, true), variable("top", {})
      local mix, frozen = variable("mix", { 12, 4 }, true), variable("frozen", { 4 }, true)
      local edges = graph:conv(x, w, nil, { pads = { 1, 1, 1, 1 }, activation = "relu" })
      local pooled = graph:flatten(graph:max_pool(edges, { kernel_shape = { 2, 2 }, strides = { 2, 2 } }))
      local mixed = graph:einsum({ graph:clip(pooled, nil, graph:exp(top)), mix }, { equation = "ij,jk->ik" })
      local scale = graph:sin(frozen)
      opforge.lib.opf_node_set_needs_grad(scale, false)
      local last = graph:result(graph:split(graph:mul(mixed, scale), { axis = 1, split = { 1, 1, 2 } }), 3)
      local joined = graph:concat_all({ last, mixed, last }, { axis = 1 })
      local y = graph:name(graph:add(graph:leaky_relu(joined, { alpha = 0.1 }), graph:reduce_sum(frozen)), "y")
      graph:save("saved.yaml", "work", { y })
      local seed = variable("seed", { 2, 8 })
      graph:backward(y, graph:eval(seed))
      for name, node in pairs({ x = x, w = w, top = top, mix = mix, frozen = frozen, y = y, grad_y = seed }) do
        show(name, graph:eval(node))
      end
      for name, node in pairs({ grad_w = w, grad_mix = mix, grad_frozen = frozen }) do
        show(name, graph:gradient(node))
      end
    ]])) .. "}"))()
    local command, result_names = "opforge run saved.yaml", { "y", "grad_w", "grad_mix", "grad_frozen" }
    for _, name in ipairs({ "x", "w", "top", "mix", "frozen", "grad_y" }) do
      directory:save(name .. ".npy", printed_tensors[name].shape, printed_tensors[name])
      command = ("%s --in %s=%s.npy"):format(command, name, name)
    end
    for _, name in ipairs(result_names) do
      command = ("%s --out %s=%s.npy"):format(command, name, name)
    end
    directory:succeeds(command)
    for _, name in ipairs(result_names) do
      local values, shape = directory:load(name .. ".npy")
      assert.same(printed_tensors[name].shape, shape)
      for index, expected in ipairs(printed_tensors[name]) do
        assert.near(expected, values[index], 2e-5)
      end
    end
  end)

  it("has valid and distinct names, whatever the nodes are called", function()
    directory:succeeds(prepare_script([[
      local names = { "fc.w", "fc_w", "x", "x", "grad_x", "", "1st", "if", "none", "inf", "_", "null", "add", "größe" }
      for _, name in ipairs({ "a\n    outputs: [b] #\"\\", "\255\194\133\226\128\168×", ("long"):rep(500), "onto", "at" }) do
        table.insert(names, name)
      end
      local first = variable(nil, { 2 }, true)
      local sum = first
      for _, name in ipairs(names) do
        sum = graph:name(graph:add(sum, variable(name, { 2 }, true)), name)
      end
      local low = graph:pad(graph:name(sum, "sum"), { pads = { 1, 0 } })
      local picked = graph:one_hot(graph:argmax(low), { depth = 3, values = { -math.huge, 0 / 0 } })
      graph:save("saved.yaml", "my: \"kernel\"\n", { sum, sum, first, picked })
    ]]))
    local text = directory:read("saved.yaml")
    for _, substring in ipairs({
      "  fc_w: f32[2]\n",
      "f32[2]  # fc.w\n",
      "  größe: ",
      "# a\\x0a    outputs",
      "[sum, sum_",
    }) do
      assert.truthy(text:find(substring, 1, true), substring)
    end
    directory:succeeds("opforge gen saved.yaml -o generated")
  end)

  it("replaces a file whole, or not at all", function()
    local script = prepare_script([[
      local y = variable("x", { 2 })
      for _ = 1, 1000 do
        y = graph:neg(y)
      end
      graph:save("saved.yaml", nil, { y })
    ]])
    directory:write("saved.yaml", "old")
    local _, _, errors = directory:shell("trap '' XFSZ; ulimit -f 4; " .. script)
    assert.matches("opf_graph_save: cannot write saved.yaml", errors)
    assert.equal("build.lua\nsaved.yaml\nold", directory:succeeds("ls && cat saved.yaml"))
    directory:succeeds(script)
    assert.matches('^kernels:\n  "graph":', directory:read("saved.yaml"))
  end)
end)
