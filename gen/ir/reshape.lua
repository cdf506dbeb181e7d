-- A reshape is a copy that merges axes followed by one that splits them. Both have affine indices, so they
-- fuse and differentiate like any statement, and are elided where the layouts match.
local Expr = require("gen.ir.expr")
local Graph = require("gen.ir.graph")
local List = require("gen.support.list")
local Size = require("gen.ir.size")
local SizePrinter = require("gen.ir.size_printer")

-- Pairs the shortest axis ranges of the shapes `from` and `to` that have equal element counts.
local function match_axis_ranges(from, to)
  local ranges, from_first, to_first = {}, 1, 1
  while from_first <= #from or to_first <= #to do
    local range = { from = { from_first, #from }, to = { to_first, #to } }
    local min_last_sum = math.huge
    for from_last = from_first, #from do
      for to_last = to_first, #to do
        local size = Size.product(List.slice(from, from_first, from_last))
        if
          size ~= 0
          and size == Size.product(List.slice(to, to_first, to_last))
          and from_last + to_last < min_last_sum
        then
          range, min_last_sum = { from = { from_first, from_last }, to = { to_first, to_last } }, from_last + to_last
        end
      end
    end
    ranges[#ranges + 1], from_first, to_first = range, range.from[2] + 1, range.to[2] + 1
  end
  return ranges
end

local function flatten_ranges(index, shape, ranges, shape_key)
  return List.map(ranges, function(range)
    local first, last = table.unpack(range[shape_key])
    return Size.flatten_index(List.slice(index, first, last), List.slice(shape, first, last))
  end)
end

---@param graph Graph
---@param source Tensor
---@param shape Size[]
---@return Tensor
local function define_reshape(graph, source, shape)
  local source_count, result_count = Size.product(source.shape), Size.product(shape)
  local message = "cannot reshape %s to %s: the numbers of elements differ"
  graph:require(
    Size.min(source_count - result_count, result_count - source_count),
    message:format(SizePrinter.format_shape(source.shape), SizePrinter.format_shape(shape))
  )
  if result_count == 0 then
    return graph:define_filled(source.name, { type = source.type, shape = shape }, 0)
  end
  local ranges = match_axis_ranges(source.shape, shape)
  local index, parallel_axes = Graph.create_indices(source.shape)
  local merged_shape = List.map(ranges, function(range)
    return Size.product(List.slice(source.shape, table.unpack(range.from)))
  end)
  local flattened = graph:define(source.name, merged_shape, {
    parallel_axes = parallel_axes,
    reduction_axes = {},
    index = flatten_ranges(index, source.shape, ranges, "from"),
    body = Expr.load(source, index),
  })
  return graph:map(source.name, shape, function(split_index)
    return Expr.load(flattened, flatten_ranges(split_index, shape, ranges, "to"))
  end)
end

return define_reshape
