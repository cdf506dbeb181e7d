-- Lowers an einsum equation such as "ij,jk->ik" to pairwise contractions.
local Broadcast = require("gen.frontend.elaborate.broadcast")
local Diagnostic = require("gen.support.diagnostic")
local Expr = require("gen.ir.expr")
local List = require("gen.support.list")
local Size = require("gen.ir.size")
local Value = require("gen.frontend.elaborate.value")

---@class EinsumOperand
---@field tensor Tensor
---@field labels (string|integer)[] One for each axis. The n axes of `...` have the labels -n to -1.

local function parse_labels(subscript, rank)
  local prefix, ellipsis, suffix = subscript:match("^(%a*)(%.*)(%a*)$")
  if not prefix or (ellipsis ~= "" and ellipsis ~= "...") then
    Diagnostic.raise("'%s' should be letters, with at most one '...'", subscript)
  end
  local labels, ellipsis_rank = {}, ellipsis == "" and 0 or rank - #prefix - #suffix
  for letter in prefix:gmatch(".") do
    labels[#labels + 1] = letter
  end
  for label = -ellipsis_rank, -1 do
    labels[#labels + 1] = label
  end
  for letter in suffix:gmatch(".") do
    labels[#labels + 1] = letter
  end
  return labels
end

local function parse_operands(graph, left, tensors)
  local subscripts, sizes = {}, {}
  for subscript in (left .. ","):gmatch("([^,]*),") do
    subscripts[#subscripts + 1] = subscript
  end
  if #subscripts ~= #tensors then
    Diagnostic.raise("the equation has %d operands, but %d are given", #subscripts, #tensors)
  end
  local operands = List.map(tensors, function(tensor, index)
    local labels = parse_labels(subscripts[index], #Value.expect_tensor(tensor).shape)
    if #labels ~= #tensor.shape then
      Diagnostic.raise("'%s' does not fit %s", subscripts[index], Value.format(tensor))
    end
    for axis, label in ipairs(labels) do
      local size, previous_size = tensor.shape[axis], sizes[label] or 1
      local common_shape = Broadcast.combine_shapes(graph, { { previous_size }, { size } })
      if not common_shape then
        local name = type(label) == "string" and label or "..."
        Diagnostic.raise("'%s' stands for both %s and %s", name, Value.format(previous_size), Value.format(size))
      end
      sizes[label] = assert(common_shape)[1]
    end
    return { tensor = tensor, labels = labels }
  end)
  return operands, sizes
end

-- If `right` is nil, the result has the axes of `...`, then the letters that occur exactly once, sorted.
local function get_result_labels(left, right, sizes)
  local ellipsis_rank = 0
  while sizes[-ellipsis_rank - 1] do
    ellipsis_rank = ellipsis_rank + 1
  end
  if not right then
    local unique_letters = {}
    for letter in left:gmatch("%a") do
      unique_letters[#unique_letters + 1] = select(2, left:gsub(letter, "")) == 1 and letter or nil
    end
    right = "..." .. table.concat(List.sort_by(unique_letters, string.byte))
  end
  local labels = parse_labels(right, ellipsis_rank + #right:gsub("%.", ""))
  for index, label in ipairs(labels) do
    if not sizes[label] or List.index_of(labels, label) ~= index then
      Diagnostic.raise("the result's '%s' must stand once there, and also in an operand", label)
    end
  end
  return labels
end

local function map_labels(labels, sizes)
  return List.map(labels, function(label)
    return sizes[label]
  end)
end

local function collect_labels(operands)
  return List.unique(List.concat(table.unpack(List.pluck(operands, "labels"))))
end

local function contract_operands(graph, operands, result_labels, sizes)
  local indices, reduction_axes, body = {}, {}, nil
  for _, label in ipairs(collect_labels(operands)) do
    indices[label] = Size.index(type(label) == "string" and label or "i", sizes[label])
    reduction_axes[#reduction_axes + 1] = not List.index_of(result_labels, label)
        and indices[label] ~= 0
        and indices[label]
      or nil
  end
  for _, operand in ipairs(operands) do
    local index = Broadcast.align_index(map_labels(operand.labels, indices), operand.tensor.shape, graph)
    local factor = Expr.load(operand.tensor, index)
    body = body and body * factor or factor
  end
  local index = map_labels(result_labels, indices)
  local statement = {
    parallel_axes = List.filter(index, Size.is_variable),
    reduction_axes = reduction_axes,
    index = index,
    reducer = "sum",
    body = body,
  }
  return {
    tensor = graph:define("product", graph:check_shape("the result", map_labels(result_labels, sizes)), statement),
    labels = result_labels,
  }
end

---@param graph Graph
---@param tensors Tensor[]
---@param equation string
---@return Tensor
local function define_einsum(graph, tensors, equation)
  local text = equation:gsub("%s", "")
  local left, right = text:match("^(.-)%->(.*)$")
  local operands, sizes = parse_operands(graph, left or text, tensors)
  local output_labels = get_result_labels(left or text, right, sizes)
  while #operands > 2 do
    local candidates = {}
    for index, first in ipairs(operands) do
      for _, second in ipairs(List.slice(operands, index + 1)) do
        candidates[#candidates + 1] = { first, second }
      end
    end
    local pair = assert(List.min_by(candidates, function(candidate)
      return Size.estimate(Size.product(map_labels(collect_labels(candidate), sizes)))
    end))
    operands = List.without(List.without(operands, pair[1]), pair[2])
    local is_live = List.to_set(List.concat(output_labels, collect_labels(operands)))
    local result_labels = List.filter(collect_labels(pair), function(label)
      return is_live[label]
    end)
    table.insert(operands, 1, contract_operands(graph, pair, result_labels, sizes))
  end
  return contract_operands(graph, operands, output_labels, sizes).tensor
end

return define_einsum
