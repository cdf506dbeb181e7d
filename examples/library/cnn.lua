-- The network of examples/fashion_mnist/cnn.yaml, as a graph. Its weights start at random.

---@param context table
---@param batch number
---@return table net Its graph and nodes; `params` has each layer's weights and then its bias.
return function(context, batch)
  local graph = context:graph()
  local net = { graph = graph, params = {} }
  local function param(name, shape, reach)
    local node = graph:variable(name, context:tensor("f32", shape), true)
    local values, count = graph:edit(node)
    for position = 0, count - 1 do
      values[position] = reach * (2 * math.random() - 1)
    end
    table.insert(net.params, node)
    return node
  end
  local function layer(x, w, b)
    local edges = graph:conv(x, w, b, { pads = { 1, 1, 1, 1 }, activation = "relu" })
    return graph:max_pool(edges, { kernel_shape = { 2, 2 }, strides = { 2, 2 } })
  end

  net.image = graph:variable("image", context:tensor("f32", { batch, 1, 28, 28 }))
  net.label = graph:variable("label", context:tensor("i32", { batch }))
  local half = layer(net.image, param("w1", { 16, 1, 3, 3 }, 0.5), param("b1", { 16 }, 0))
  local quarter = layer(half, param("w2", { 32, 16, 3, 3 }, 0.17), param("b2", { 32 }, 0))
  net.logits = graph:dense(graph:flatten(quarter), param("w3", { 1568, 10 }, 0.035), param("b3", { 10 }, 0))
  net.loss = graph:softmax_cross_entropy(net.logits, net.label)
  return net
end
