-- Seeded random graphs, to cover combinations of fusion, layout and memory reuse that no handwritten case has.
local List = require("gen.support.list")

local function pick_random(items)
  return items[math.random(#items)]
end

local function format_shape(shape)
  return "[" .. table.concat(shape, ", ") .. "]"
end

local function add_parameter(graph, shape, standard_deviation)
  local name = "p" .. #graph.params
  local section = math.random(5) == 1 and #graph.params > 0 and "consts" or "params"
  table.insert(graph.params, {
    name = name,
    section = section,
    text = format_shape(shape) .. (section == "params" and (" = normal(%g)"):format(standard_deviation) or ""),
  })
  return name
end

local function pick_same_shape_value(graph, value)
  return pick_random(List.filter(graph.values, function(other)
    return List.equals(other.shape, value.shape)
  end)).name
end

local function build_window_call(value, name, format_arguments)
  local kernel_size, stride, shape = math.random(3), math.random(2), List.slice(value.shape, 1)
  local pad_before, pad_after = math.random(0, kernel_size - 1), math.random(0, kernel_size - 1)
  for axis = 3, 4 do
    shape[axis] = (shape[axis] + pad_before + pad_after - kernel_size) // stride + 1
  end
  local text = "%s(%s, %s, strides=[%d, %d], pads=[%d, %d, %d, %d])"
  return math.min(shape[3], shape[4]) > 0 and text:format(
    name,
    value.name,
    format_arguments(kernel_size, shape),
    stride,
    stride,
    pad_before,
    pad_before,
    pad_after,
    pad_after
  ),
    shape
end

local IMAGE_STEPS = {
  function(graph, value)
    return build_window_call(value, "conv", function(kernel_size, shape)
      local group_count = math.random(4) == 1 and shape[2] or 1
      local channels_per_group = shape[2] // group_count
      shape[2] = group_count > 1 and group_count or pick_random({ 3, 8, 12, 16, 20 })
      local filters = add_parameter(
        graph,
        { shape[2], channels_per_group, kernel_size, kernel_size },
        (channels_per_group * kernel_size * kernel_size) ^ -0.5
      )
      return ("%s, %s, group=%d"):format(filters, add_parameter(graph, { shape[2] }, 0.5), group_count)
    end)
  end,
  function(_, value)
    return build_window_call(value, pick_random({ "max_pool", "avg_pool" }), function(kernel_size)
      return ("kernel_shape=[%d, %d]"):format(kernel_size, kernel_size)
    end)
  end,
  function(_, value)
    local n, c, h, w = table.unpack(value.shape)
    return ("transpose(%s, perm=[0, 3, 1, 2])"):format(value.name), { n, w, c, h }
  end,
  function(_, value)
    local n, c, h, w = table.unpack(value.shape)
    return ("reshape(%s, shape=[0, %d, %d, %d])"):format(value.name, h, c, w), { n, h, c, w }
  end,
  function(_, value)
    local n, c, h, w = table.unpack(value.shape)
    return ("flatten(%s)"):format(value.name), { n, c * h * w }
  end,
}

local function apply_on_random_axis(value, build_call)
  local axis, shape = math.random(2, #value.shape), List.slice(value.shape, 1)
  local text, size = build_call(axis - 1, shape[axis])
  shape[axis] = size or shape[axis]
  return shape[axis] > 0 and shape[axis] < 200 and text:format(value.name, axis - 1), shape
end

local AXIS_STEPS = {
  function(_, size)
    local pad_before, pad_after = math.random(-1, 9), math.random(0, 3)
    local mode = size > 1 and pick_random({ "constant", "reflect", "edge", "wrap" }) or "constant"
    return ('pad(%%s, pads=[%d, %d], axes=[%%d], mode="%s")'):format(pad_before, pad_after, mode),
      size + pad_before + pad_after
  end,
  function(_, size)
    local step = pick_random({ 1, 2, -1 })
    local limits = step > 0 and "starts=[1], ends=[1000]" or "starts=[-2], ends=[-1000]"
    return ("slice(%%s, %s, axes=[%%d], steps=[%d])"):format(limits, step), math.ceil((size - 1) / math.abs(step))
  end,
  function()
    return ("0.3 * cumsum(%%s, axis=%%d, reverse=%d)"):format(math.random(0, 1))
  end,
  function(_, size)
    return ("gather(%%s, range(0, %d) * 5 %%%% %d, axis=%%d)"):format(size + 2, size), size + 2
  end,
  function(_, size)
    return ('resize(%%s, sizes=[%d], axes=[%%d], mode="linear")'):format(size + 3), size + 3
  end,
  function()
    return "reduce_log_sum_exp(%s, axes=[%d])", 1
  end,
}

local STEPS = {
  function(_, value)
    return apply_on_random_axis(value, pick_random(AXIS_STEPS))
  end,
  function(_, value)
    return apply_on_random_axis(value, pick_random(AXIS_STEPS))
  end,
  function(graph, value)
    local scale = add_parameter(graph, { value.shape[#value.shape] }, 1)
    return ("%s(%s, %s, epsilon=0.1)"):format(pick_random({ "layer_norm", "rms_norm" }), value.name, scale), value.shape
  end,
  function(graph, value)
    local other = pick_same_shape_value(graph, value)
    return pick_random({
      ("trilu(%s, k=-2)"):format(value.name),
      ("dropout(%s, ratio=0.2)"):format(value.name),
      ("slice_set(%s, slice(%s, starts=[0], ends=[-1], axes=[-1]), starts=[1], axes=[-1])"):format(value.name, other),
    }),
      value.shape
  end,
  function(_, value)
    return ("%s(%s)"):format(pick_random({ "tanh", "sigmoid", "gelu", "softplus", "leaky_relu" }), value.name),
      value.shape
  end,
  function(graph, value)
    return ("%s %s %s"):format(value.name, pick_random({ "+", "*", "- 0.5 *" }), pick_same_shape_value(graph, value)),
      value.shape
  end,
  function(graph, value)
    return ("%s * %s"):format(value.name, add_parameter(graph, { value.shape[#value.shape] }, 1)), value.shape
  end,
  function(_, value)
    return ("softmax(%s, axis=%d)"):format(value.name, math.random(#value.shape - 1)), value.shape
  end,
  function(_, value)
    return ("%s - 0.5 * reduce_mean(%s, axes=[%d])"):format(value.name, value.name, math.random(#value.shape) - 1),
      value.shape
  end,
  function(graph, value)
    local shape = List.slice(value.shape, 1)
    shape[2] = 2 * shape[2]
    return shape[2] < 64 and ("concat(%s, %s, axis=1)"):format(value.name, pick_same_shape_value(graph, value)), shape
  end,
  function(graph, value)
    local shape, width = List.slice(value.shape, 1), value.shape[#value.shape]
    shape[#shape] = pick_random({ 1, 5, 8, 17, 24 })
    return ("dense(%s, %s)"):format(value.name, add_parameter(graph, { width, shape[#shape] }, width ^ -0.5)), shape
  end,
}

local function format_section(graph, name)
  local lines = List.filter_map(graph.params, function(param)
    return param.section == name and ("      %s: f32%s\n"):format(param.name, param.text) or nil
  end)
  return #lines > 0 and ("    %s:\n%s"):format(name, table.concat(lines)) or ""
end

return function(graph_index)
  -- Every fourth graph exceeds the cache, so that it runs in row tiles.
  local max_image_size = graph_index % 4 == 0 and 40 or 11
  local input = {
    name = "x",
    shape = { "a", pick_random({ 1, 3, 8, 11 }), math.random(4, max_image_size), math.random(4, max_image_size) },
  }
  local graph, lines = { values = { input }, params = {} }, {}
  while #lines < 7 do
    local value = math.random(4) == 1 and pick_random(graph.values) or graph.values[#graph.values]
    local text, shape = pick_random(
      #value.shape == 4 and List.concat(STEPS, IMAGE_STEPS, { IMAGE_STEPS[1], IMAGE_STEPS[1] }) or STEPS
    )(graph, value)
    if text then
      lines[#lines + 1] = ("      v%d = %s\n"):format(#lines, text)
      table.insert(graph.values, { name = "v" .. #lines - 1, shape = shape })
    end
  end
  local gain, other = add_parameter({ params = {} }, {}, 1) .. "_gain", "v" .. math.random(0, 5)
  table.insert(graph.params, { name = gain, section = "params", text = "[] = normal(1)" })
  local name = "graph_" .. graph_index
  return {
    name = name,
    sizes = { "a" },
    text = table.concat({
      ("kernels:\n  %s:\n    inputs:\n      x: f32%s\n"):format(name, format_shape(input.shape)),
      format_section(graph, "params"),
      format_section(graph, "consts"),
      "    body: |\n",
      table.concat(lines),
      ("      loss = %s * reduce_mean(tanh(v6) ^ 2) + reduce_mean(tanh(%s))\n    outputs: [v6, %s, loss]\n"):format(
        gain,
        other,
        other
      ),
      ("    grad: [x, %s]\n"):format(table.concat(List.pluck(graph.params, "name"), ", ")),
      "    train:\n      loss: loss\n      optimizer: sgd(lr=0.3, momentum=0.5)\n",
    }),
  }
end
