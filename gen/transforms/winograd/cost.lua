-- Chooses the Winograd output tile size along each axis by estimating the cost in cycles.
local Bilinear = require("gen.transforms.winograd.bilinear")
local Expr = require("gen.ir.expr")
local List = require("gen.support.list")
local Size = require("gen.ir.size")
local VectorIsa = require("gen.target.vector_isa")
local WinogradError = require("gen.transforms.winograd.error_bound")

local MAX_TILE_OUTPUTS = 5
local PRODUCTS_PER_CYCLE, TILE_OVERHEAD_TERMS, MIN_GEMM_ROWS = 2, 6, 4
-- CYCLES_PER_VECTOR covers a write by one pass and a read by the next. A filter vector is also transposed and packed.
local CYCLES_PER_VECTOR, CYCLES_PER_FILTER_VECTOR, CYCLES_PER_PASS = 2.6, 5, 60
local WEIGHT_BYTES_PER_CYCLE = 5.5
local MIN_SPEEDUP = 1.12

local function count_padded_elements(variables, lanes)
  local count, min_padding_ratio = 1, nil
  for _, variable in ipairs(variables) do
    local extent = math.max(Size.estimate(variable.extent), 1)
    count, min_padding_ratio =
      count * extent, math.min(min_padding_ratio or math.huge, math.ceil(extent / lanes) * lanes / extent)
  end
  return count * (min_padding_ratio or lanes)
end

-- The total element count written by one transform pass per axis, given each axis's length before and after its pass.
local function count_written_elements(input_lengths, output_lengths)
  local total = 0
  for pass = 1, #input_lengths do
    local count = 1
    for axis = 1, #input_lengths do
      count = count * (axis <= pass and output_lengths[axis] or input_lengths[axis])
    end
    total = total + count
  end
  return total
end

local function estimate_cycles(dimensions, algorithms)
  local lanes, tile_count, point_count = dimensions.lanes, 1, 1
  local windows, outputs, taps, tiled_points, filter_points = {}, {}, {}, {}, {}
  for index, axis in ipairs(dimensions.axes) do
    local algorithm = algorithms[index]
    local count = math.ceil(Size.estimate(axis.position.extent) / #algorithm.outputs[1])
    outputs[index], taps[index] = count * #algorithm.outputs[1], axis.tap.extent
    windows[index], filter_points[index] = outputs[index] * axis.stride, #algorithm.outputs
    tiled_points[index], tile_count, point_count =
      count * #algorithm.outputs, tile_count * count, point_count * #algorithm.outputs
  end
  local rows, filters = dimensions.batch * tile_count, dimensions.groups * dimensions.inputs * dimensions.outputs
  local reduction_extent = dimensions.is_filter_gradient and rows or dimensions.inputs
  local gemm_cycles = point_count * rows * filters / lanes / PRODUCTS_PER_CYCLE * dimensions.padding_ratio
  gemm_cycles = gemm_cycles * (1 + TILE_OVERHEAD_TERMS / reduction_extent) * math.max(MIN_GEMM_ROWS / rows, 1)
  local transformed_elements = dimensions.batch
    * (
      count_written_elements(windows, tiled_points) * dimensions.padded_input_count
      + count_written_elements(outputs, tiled_points) * dimensions.padded_output_count
    )
  -- A filter's gradient sums over all the tiles, so its passes cannot stay in cache.
  local exceeds_cache = dimensions.is_filter_gradient and 4 * transformed_elements > dimensions.cache
  local transform_cycles = (exceeds_cache and 2 or 1) * CYCLES_PER_VECTOR * transformed_elements / lanes
    + 3 * CYCLES_PER_PASS * #dimensions.axes
  if not dimensions.is_const then
    return gemm_cycles
      + transform_cycles
      + CYCLES_PER_FILTER_VECTOR * count_written_elements(taps, filter_points) * filters / lanes
  end
  local fetch_cycles = 4 * point_count * filters / WEIGHT_BYTES_PER_CYCLE
  return math.max(gemm_cycles, fetch_cycles) + 0.25 * math.min(gemm_cycles, fetch_cycles) + transform_cycles
end

local function compute_dimensions(convolution, is_const, target)
  local lanes =
    VectorIsa.get_effective_width(target, VectorIsa.choose(target, { Expr.const("f32", 0) }, convolution.axes[1].tap))
  local roles = { batch = {}, inputs = {}, outputs = {}, groups = {} }
  for _, variable in ipairs(convolution.variables) do
    local in_other = convolution.other.uses[variable] or false
    local in_result = List.index_of(convolution.parallel_axes, variable) ~= nil
    local in_taps, in_outputs = in_other, in_result
    if convolution.is_filter_gradient then
      in_taps, in_outputs = in_result, in_other
    end
    local role = not in_taps and "batch"
      or not in_outputs and "inputs"
      or convolution.sliding.uses[variable] and "groups"
      or "outputs"
    table.insert(roles[role], variable)
    local symbols = Size.find_atoms(variable.extent, "symbol")
    if role ~= "batch" and #List.pluck(symbols, "typical") < #symbols then
      return nil
    end
  end
  local dimensions =
    { axes = convolution.axes, is_filter_gradient = convolution.is_filter_gradient, is_const = is_const, lanes = lanes }
  for role, variables in pairs(roles) do
    dimensions[role] = count_padded_elements(variables, 1)
  end
  dimensions.padded_input_count = dimensions.groups * count_padded_elements(roles.inputs, lanes)
  dimensions.padded_output_count = dimensions.groups * count_padded_elements(roles.outputs, lanes)
  dimensions.cache = 4 * target.cache.l2
  dimensions.padding_ratio = count_padded_elements(roles.outputs, lanes) / dimensions.outputs
  return dimensions
end

---@param convolution Convolution
---@param is_const boolean The filters are transformed in `prepare`.
---@param target Target
---@return Bilinear[]? algorithms One per axis; nil if direct convolution is about as fast.
local function choose_algorithms(convolution, is_const, target)
  local dimensions = compute_dimensions(convolution, is_const and not convolution.is_filter_gradient, target)
  if not dimensions then
    return nil
  end
  local choices, direct_product_count =
    { {} }, dimensions.batch * dimensions.groups * dimensions.inputs * dimensions.outputs
  for _, axis in ipairs(convolution.axes) do
    local extended_choices = {}
    for outputs = MAX_TILE_OUTPUTS, 1, -1 do
      local algorithm = Bilinear.new(outputs, axis.tap.extent --[[@as integer]], axis.stride)
      for _, choice in ipairs(algorithm and choices or {}) do
        extended_choices[#extended_choices + 1] = List.concat(choice, { algorithm })
      end
    end
    choices, direct_product_count =
      extended_choices, direct_product_count * axis.tap.extent * Size.estimate(axis.position.extent)
  end
  choices = List.filter(choices, function(choice)
    return WinogradError.has_headroom(choice, dimensions.inputs)
  end)
  local best = List.min_by(choices, function(choice)
    return estimate_cycles(dimensions, choice)
  end)
  return best
      and MIN_SPEEDUP * estimate_cycles(dimensions, best) < direct_product_count / dimensions.lanes / PRODUCTS_PER_CYCLE
      and best
    or nil
end

return choose_algorithms
