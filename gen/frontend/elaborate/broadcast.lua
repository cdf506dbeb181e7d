-- NumPy-style broadcasting of shapes and indices. In a spec a dynamic size matches only itself; in an ONNX model it
-- also broadcasts when its run-time value is 1.
local List = require("gen.support.list")
local Size = require("gen.ir.size")
local SizePrinter = require("gen.ir.size_printer")

local Broadcast = {}

---@type table<Size, Size[]> Maps the result of broadcasting dynamic sizes to those sizes.
local operands_by_size = setmetatable({}, { __mode = "k" })

local function list_operands(size)
  return operands_by_size[size] or { size }
end

local function build_equality_condition(a, b)
  return Size.min(a - b, b - a)
end

-- Two expressions for the same size, such as `2 * (h // 2)` and `h`, are only checked for equality, which keeps both
-- operands contiguous.
local function are_independent(a, b)
  if a == b or Size.to_integer(a) and Size.to_integer(b) then
    return false
  elseif Size.estimate(a) ~= Size.estimate(b) then
    return true
  elseif Size.to_integer(a) or Size.to_integer(b) then
    return (Size.to_integer(a) and b or a).kind == "symbol"
  end
  return not List.find(Size.find_atoms(a, "symbol"), function(symbol)
    return List.index_of(Size.find_atoms(b, "symbol"), symbol)
  end)
end

local function may_broadcast(graph, a, b)
  return graph.checks_sizes_at_run_time
    and a ~= b
    and List.find(list_operands(a), function(first)
      return List.find(list_operands(b), function(second)
        return are_independent(first, second)
      end)
    end)
end

local function broadcast_dynamic(graph, a, b)
  if Size.to_integer(a) or Size.is_provable(1 - b) then
    a, b = b, a
  end
  local is_one_sided = Size.to_integer(b) or Size.is_provable(1 - a)
  local condition = Size.max(
    Size.max(build_equality_condition(a, b), build_equality_condition(a, 1)),
    is_one_sided and -1 or build_equality_condition(b, 1)
  )
  if Size.is_refutable(condition) then
    return nil
  end
  graph:require(
    condition,
    ("%s and %s must be equal, or one must be 1"):format(
      SizePrinter.format_for_message(a),
      SizePrinter.format_for_message(b)
    )
  )
  if is_one_sided then
    return b
  end
  local operands = List.sort_by(List.unique(List.concat(list_operands(a), list_operands(b))), function(size)
    return size.id
  end)
  local min_size, max_size = operands[1], operands[1]
  for _, size in ipairs(operands) do
    min_size, max_size = Size.min(min_size, size), Size.max(max_size, size)
  end
  local result = Size.select(min_size - 1, max_size, 0)
  operands_by_size[result] = not List.index_of(operands, result) and not Size.to_integer(result) and operands or nil
  return result
end

---@return Size? size Nil if `a` and `b` cannot be broadcast together.
local function broadcast_sizes(graph, a, b)
  if a == 1 or b == 1 then
    return a == 1 and b or a
  elseif may_broadcast(graph, a, b) then
    return broadcast_dynamic(graph, a, b)
  end
  return graph:unify_sizes(b, a)
      and (#SizePrinter.format_for_message(b) < #SizePrinter.format_for_message(a) and b or a)
    or nil
end

---@param graph Graph
---@param shapes Size[][]
---@return Size[]? shape, integer? first, integer? second On failure: nil and the indices of two incompatible shapes.
function Broadcast.combine_shapes(graph, shapes)
  local reversed_shape, source_indices = {}, {}
  for index, shape in ipairs(shapes) do
    for axis_from_end = 1, #shape do
      local previous = reversed_shape[axis_from_end] or 1
      reversed_shape[axis_from_end] = broadcast_sizes(graph, previous, shape[#shape + 1 - axis_from_end])
      if not reversed_shape[axis_from_end] then
        return nil, source_indices[axis_from_end], index
      end
      source_indices[axis_from_end] = previous == 1 and index or source_indices[axis_from_end]
    end
  end
  return List.build(#reversed_shape, function(axis)
    return reversed_shape[#reversed_shape + 1 - axis]
  end)
end

---Returns the index into `shape` of the element that broadcasts to `index`.
---@param index Size[]
---@param shape Size[]
---@param graph Graph? Provided if `index` iterates over a result of `combine_shapes`.
---@return Size[]
function Broadcast.align_index(index, shape, graph)
  return List.map(shape, function(size, axis)
    local axis_index = index[#index - #shape + axis]
    local extent = Size.is_variable(axis_index) and axis_index.extent
    local is_full_axis = extent == size or graph and extent and not may_broadcast(graph, size, extent)
    return size == 1 and 0
      or (Size.to_integer(size) or is_full_axis) and axis_index
      or Size.select(size - 2, 1, 0) * axis_index
  end)
end

return Broadcast
