-- One-dimensional Winograd algorithms: the matrices that transform an input window, a filter and an output tile to
-- interpolation points, where the convolution is one multiplication per point.
local Expr = require("gen.ir.expr")
local List = require("gen.support.list")

local Bilinear = {}

---Each matrix has a row for each point.
---@class Bilinear
---@field window number[][]
---@field taps number[][]
---@field outputs number[][]
---@field error_weights number[][][] The contribution of each input to the rounding error, indexed by output, then by
---group of taps that share points, then by input.
---@field error_gain number The maximum sum of one list of `error_weights`.
---@field mixes_windows true? Some output's error depends on an input outside its window.

-- Interpolation points, indexed by their count excluding infinity. More points would be too inaccurate in float32.
local POINTS = { [0] = {}, { 0 }, { 1, -1 }, { 0, 1, -1 }, { 1, -1, 0.5, -0.5 }, { 0, 1.5, -1.5, 0.625, -0.625 } }

local function build_polynomial(roots)
  local coefficients = { 1 }
  for _, root in ipairs(roots) do
    coefficients = List.build(#coefficients + 1, function(power)
      return (coefficients[power - 1] or 0) - root * (coefficients[power] or 0)
    end)
  end
  return coefficients
end

local function list_powers(point, count, scale)
  return List.build(count, function(power)
    return point and point ^ (power - 1) / scale or power == count and 1 or 0
  end)
end

local function upsample_row(row, phase, stride, length)
  return List.build(length, function(index)
    return row[(index - 1 - phase) / stride + 1] or 0
  end)
end

-- The roundings at different points are independent, so their errors add in quadrature.
local function compute_error_weight(algorithm, output, tap, column)
  local square_sum = 0
  for point, row in ipairs(algorithm.window) do
    square_sum = square_sum + (algorithm.outputs[point][output] * algorithm.taps[point][tap] * row[column]) ^ 2
  end
  return math.sqrt(square_sum)
end

local function add_error_model(algorithm, output_count, tap_count, stride)
  local group_count = output_count == 1 and tap_count or math.min(stride, tap_count)
  algorithm.error_gain = 0
  algorithm.error_weights = List.build(output_count, function(output)
    return List.build(group_count, function(first_tap)
      local gain = 0
      return List.build(#algorithm.window[1], function(column)
        local weight, window_tap = 0, column - stride * (output - 1)
        for tap = first_tap, tap_count, group_count do
          weight = math.max(weight, compute_error_weight(algorithm, output, tap, column))
        end
        gain = gain + weight
        algorithm.error_gain = math.max(algorithm.error_gain, gain)
        algorithm.mixes_windows = algorithm.mixes_windows
          or weight > 0 and (window_tap < 1 or window_tap > tap_count)
          or nil
        return weight
      end)
    end)
  end)
  return algorithm
end

---A strided filter decomposes into one filter per polyphase component of its input, each with its own points.
---@param output_count integer
---@param tap_count integer
---@param stride integer
---@return Bilinear? algorithm Nil if it needs more points than `POINTS` provides.
function Bilinear.new(output_count, tap_count, stride)
  local algorithm = { window = {}, taps = {}, outputs = {} }
  for phase = 0, math.min(stride, tap_count) - 1 do
    local phase_tap_count = math.ceil((tap_count - phase) / stride)
    local points = POINTS[output_count + phase_tap_count - 2]
    if not points then
      return nil
    end
    for index = 1, #points + 1 do
      local point = points[index]
      local other_points, scale = List.without(points, point), 1
      for _, other in ipairs(point and other_points or {}) do
        scale = scale * (point - other)
      end
      local window, filter, tile =
        build_polynomial(other_points), list_powers(point, phase_tap_count, scale), list_powers(point, output_count, 1)
      if phase_tap_count == 1 or output_count == 1 then
        window = list_powers(nil, index)
        filter, tile =
          phase_tap_count == 1 and { 1 } or window,
          output_count == 1 and { 1 } or upsample_row(window, 0, 1, output_count)
      end
      table.insert(algorithm.window, upsample_row(window, phase, stride, stride * (output_count - 1) + tap_count))
      table.insert(algorithm.taps, upsample_row(filter, phase, stride, tap_count))
      table.insert(algorithm.outputs, tile)
    end
  end
  return add_error_model(algorithm, output_count, tap_count, stride)
end

local function add_term(total, term)
  if not total then
    return term.factor * term.value
  end
  return math.abs(term.factor) == 1 and Expr.apply(term.factor == 1 and "add" or "sub", total, term.value)
    or Expr.apply("fma", term.factor, term.value, total)
end

local function sum_terms(terms)
  local total
  for _, term in
    ipairs(List.sort_by(terms, function(candidate)
      return candidate.factor == 1 and 0 or 1
    end))
  do
    total = add_term(total, term)
  end
  return total
end

-- After factoring out its last coefficient, a group is a common subexpression of a point and its negation.
local function factor_group(terms)
  local factor = terms[#terms].factor
  return {
    factor = factor,
    value = sum_terms(List.map(terms, function(term)
      return { factor = term.factor / factor, value = term.value }
    end)),
  }
end

local function sum_in_groups(factors, values, get_group_key)
  local groups, order = {}, {}
  for index, factor in ipairs(factors) do
    if factor ~= 0 then
      local key = get_group_key(index, factor)
      order[#order + 1] = not groups[key] and key or nil
      groups[key] = List.concat(groups[key] or {}, { { factor = factor, value = values[index] } })
    end
  end
  return sum_terms(List.map(order, function(key)
    return factor_group(groups[key])
  end))
end

---@param weights number[]
---@param values Expr[]
---@return Expr
function Bilinear.sum_weighted(weights, values)
  return sum_terms(List.filter_map(weights, function(weight, index)
    return weight ~= 0 and { factor = weight, value = values[index] } or nil
  end))
end

---@param matrix number[][]
---@param values Expr[] One for each column.
---@return Expr[] at_each_point
function Bilinear.transform_to_points(matrix, values)
  return List.map(matrix, function(row)
    local nonzero_count = 0
    return sum_in_groups(row, values, function()
      nonzero_count = nonzero_count + 1
      return nonzero_count % 2
    end)
  end)
end

---@param matrix number[][]
---@param values Expr[] One for each point.
---@return Expr[] for_each_column
function Bilinear.transform_from_points(matrix, values)
  return List.map(matrix[1], function(_, column)
    return sum_in_groups(List.pluck(matrix, column), values, function(point)
      local row = matrix[point]
      return table.concat(List.map(row, math.abs), " ")
    end)
  end)
end

return Bilinear
