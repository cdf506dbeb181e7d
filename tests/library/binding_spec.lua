-- Runs under LuaJIT.
local ffi = require("ffi")
local opforge = require("opforge")

describe("the LuaJIT binding", function()
  local context

  before_each(function()
    context = opforge.context()
  end)

  local function to_list(tensor)
    local values, count = context:values(tensor)
    local list = {}
    for index = 1, count do
      list[index] = tonumber(values[index - 1])
    end
    return list
  end

  local function get_error_message(action, ...)
    local ok, message = pcall(action, ...)
    assert.is_false(ok)
    return message
  end

  local function collect_garbage()
    for _ = 1, 4 do
      collectgarbage()
    end
  end

  it("has a method for each op", function()
    local graph, index = context:graph(), 0
    while opforge.lib.opf_op_at(index) ~= nil do
      local op = opforge.lib.opf_op_at(index)
      assert.is_function(context[ffi.string(op.name)])
      assert.equal(op.is_optimizer, graph[ffi.string(op.name)] == nil)
      index = index + 1
    end
    assert.is_true(index > 100)
  end)

  it("shapes results, or writes into the caller's arrays", function()
    local x, array = context:tensor("f32", { 2, 2 }, { 1, -2, 3, -4 }), ffi.new("float[4]")
    local sum = context:add(x, context:tensor("f32", {}, { 10 }))
    assert.same({ { 2, 2 }, "f32" }, { opforge.shape(sum) })
    assert.same({ 11, 8, 13, 6 }, to_list(sum))
    context:relu(x, nil, opforge.wrap(array, "f32", { 2, 2 }))
    assert.same({ 3, 0 }, { array[2], array[3] })
    assert.same({ 3, 0 }, to_list(opforge.wrap(array + 2, "f32", { 2 })))
  end)

  it("saves for a backward pass", function()
    local x, scale = context:tensor("f32", { 1, 2 }, { 1, 3 }), context:tensor("f32", { 2 }, { 1, 1 })
    local saved, bias_gradient, options = context:result(), context:result(), { epsilon = 0 }
    local y = context:saving(saved):layer_norm(x, scale, scale, options)
    assert.is_true(opforge.shape(saved)[1] > 0)
    context:saving(saved):layer_norm_backward(x, scale, scale, options, y, nil, nil, x, nil, nil, nil, bias_gradient)
    assert.near(-1, to_list(bias_gradient)[1], 1e-6)
    assert.near(3, to_list(bias_gradient)[2], 1e-6)
  end)

  it("holds each type", function()
    for _, name in ipairs({ "f32", "f64", "i64", "i32", "i8", "u8", "bool" }) do
      assert.same({ 1, 0, 1 }, to_list(context:cast(context:tensor(name, { 3 }, { 1, 0, 1 }), { to = "f64" })))
    end
  end)

  it("takes options of each kind, lists of tensors, and further results", function()
    local x = context:tensor("f64", { 1, 1, 4 }, { 1, 5, 3, 2 })
    local y, indices =
      context:max_pool(x, { kernel_shape = { 3 }, strides = { 2 }, ceil_mode = true }, nil, context:result())
    assert.same({ { 5, 3 }, { 1, 2 } }, { to_list(y), to_list(indices) })
    assert.same({ 39 }, to_list(context:einsum({ x, x }, { equation = "abi,abi->" })))
    assert.same(
      { 0.5, 2.5, 1.5, 1 },
      to_list(context:leaky_relu(context:neg(context:neg(context:scalar_mad(x, { s = 0.5 })))))
    )
    local parts = { context:result(), context:result() }
    context:split(x, { axis = 2, split = { 1, 3 } }, parts)
    assert.same({ 5, 3, 2, 1 }, to_list(context:concat_all({ parts[2], parts[1] }, { axis = -1 })))
    local one = context:tensor("f64", { 1, 1, 1 }, { 2 })
    assert.same({ 4 }, to_list(context:rnn(one, one, one, nil, nil, nil, { activations = { "Relu" } })))
  end)

  it("runs backward passes and optimizers", function()
    local x, gradient = context:tensor("f64", { 2 }, { 3, -1 }), context:result()
    context:square_backward(x, nil, context:tensor("f64", { 2 }, { 1, 2 }), gradient)
    context:sgd(x, gradient, 1, nil, { lr = 0.5 })
    assert.same({ 0, 1 }, to_list(x))
  end)

  it("takes lists that grow, shrink and have gaps", function()
    local x, gradient = context:tensor("f32", { 1 }, { 3 }), context:result()
    for _, count in ipairs({ 2, 5, 3 }) do
      assert.same({ 3 ^ count }, to_list(context:mul_all({ unpack({ x, x, x, x, x }, 1, count) })))
    end
    local first_gradient = context:tensor("f32", { 1 }, { 0 })
    context:add_all_backward({ x, x, x }, nil, x, { first_gradient })
    context:mul_all_backward({ x, x, x }, nil, x, { [3] = gradient })
    assert.same({ { 3 }, { 27 } }, { to_list(first_gradient), to_list(gradient) })
  end)

  it("raises errors that name the cause", function()
    local x, graph = context:tensor("f32", { 3 }), context:graph()
    assert.matches("add.*f32%[3%].*f32%[2%]", get_error_message(context.add, context, x, context:tensor("f32", { 2 })))
    assert.matches("softmax has no option 'axes'", get_error_message(context.softmax, context, x, { axes = 0 }))
    assert.matches("the option 'perm'", get_error_message(context.transpose, context, x, { perm = 0 }))
    assert.matches("no type 'f33'", get_error_message(context.tensor, context, "f33", {}))
    assert.matches("3 elements, but there are 2", get_error_message(context.tensor, context, "f32", { 3 }, { 1, 2 }))
    assert.matches("smaller than", get_error_message(opforge.wrap, ffi.new("float[3]"), "f32", { 4 }))
    assert.matches("threads", get_error_message(opforge.context, 0))
    assert.matches("neg", get_error_message(graph.neg, graph, nil))
    assert.matches("node is missing", get_error_message(graph.eval, graph, nil))
    assert.matches("not the options of adam", get_error_message(graph.step, graph, "adam", opforge.options("sgd", {})))
    assert.same({ 0, 0, 0 }, to_list(graph:eval(graph:neg(graph:neg(graph:variable("x", x))))))
  end)

  it("builds, differentiates and trains a graph", function()
    local graph = context:graph()
    local x = graph:variable("x", context:tensor("f64", { 2 }, { 1, 2 }), true)
    local last = graph:result(graph:split(x, { split = { 1, 1 } }), 2)
    local loss = graph:mul(last, last)
    assert.equal("(split(x, split=[1, 1])[1] *", graph:to_string(loss, 28))
    graph:edit(x)[1] = 4
    graph:backward(loss)
    assert.same({ 0, 8 }, to_list(graph:gradient(x)))
    graph:step("sgd", { lr = 0.25 })
    assert.equal(4, graph:read(loss)[0])
    graph:set(x, context:tensor("f64", { 2 }, { 0, 3 }))
    assert.equal(9, graph:read(loss)[0])
  end)

  it("keeps what a value points to alive", function()
    local weak_references = setmetatable({}, { __mode = "v" })
    local function create_value()
      weak_references.context = opforge.context()
      local new_context = weak_references.context
      local graph = new_context:graph()
      weak_references.graph = graph
      return graph:read(graph:neg(graph:variable("x", new_context:tensor("f64", {}, { 7 }))))
    end
    collectgarbage("stop")
    local holder = { (create_value()) }
    collectgarbage("restart")
    collect_garbage()
    assert.is_true(weak_references.context ~= nil and weak_references.graph ~= nil and holder[1][0] == -7)
    holder[1] = nil
    collect_garbage()
    collect_garbage()
    assert.same({}, weak_references)
  end)

  it("keeps the lists and strings of options alive", function()
    local option_values = { pads = { 1, 0 }, mode = ("egde"):reverse() }
    local options = opforge.options("pad", option_values)
    option_values.pads[1], option_values.pads, option_values.mode = 5, nil, nil
    collect_garbage()
    assert.same({ 1, 1, 2 }, to_list(context:pad(context:tensor("f32", { 2 }, { 1, 2 }), options)))
  end)

  it("frees large results before they pile up", function()
    local x = context:tensor("u8", { 2 ^ 22 })
    for _ = 1, 100 do
      context:identity(x)
    end
    local memory_usage = opforge.lib.opf_memory(context.c)
    assert.is_true(memory_usage.busy_bytes + memory_usage.free_bytes < 2 ^ 27)
  end)
end)
