-- Bounds the rounding error of Winograd's algorithm for each output. The algorithm mixes all the inputs of a tile, so a
-- large input outside an output's window can exceed the error that the window allows.
--
-- The result is a verdict, a factor applied to each output: 1 if the estimated error is within the bound, 0 if the
-- window contains only zeros, and infinity otherwise. The "checked" loop family recomputes non-finite outputs by direct
-- summation.
local Bilinear = require("gen.transforms.winograd.bilinear")
local Expr = require("gen.ir.expr")
local List = require("gen.support.list")
local Reducers = require("gen.ir.reducers")
local Size = require("gen.ir.size")
local Stage = require("gen.transforms.winograd.stage")
local Walk = require("gen.ir.walk")

local WinogradError = {}

-- The documented bound, relative to the window's largest magnitude times the sum of the filter's magnitudes.
local WINDOW_TOLERANCE, UNIT_ROUNDOFF = 1e-4, 2 ^ -24
-- A contraction adds at most this many terms in one accumulator.
local MAX_BLOCK_TERM_COUNT = 384
-- A filter repeats along its channels if this fraction of its magnitude equals the previous channel's.
local REPEATED_FRACTION = 0.9
-- The error of a tile of equal magnitudes must be this factor below the bound, or typical data would use the fallback.
local MIN_HEADROOM = 2
-- In a filter gradient: the largest allowed ratio of a channel's magnitude to that of one tap's window.
local MAX_TAP_RATIO = 16

local function build_max(a, b)
  return Expr.apply("larger", a, b)
end

local function reduce_max(values)
  local result = values[1]
  for index = 2, #values do
    result = build_max(result, values[index])
  end
  return result
end

---The error of a sum at one point, in units of roundoff, relative to the sum of its terms' magnitudes. The roundings of
---distinct terms are a random walk, but those of equal terms all have one sign.
---@param term_count Size
---@return Expr for_distinct_terms, Expr for_equal_terms
local function estimate_sum_errors(term_count)
  local count = Expr.cast(Size.min(term_count, MAX_BLOCK_TERM_COUNT), "f32")
  return build_max(Expr.apply("sqrt", count) / 2.5, 2), build_max(count / 4, 2)
end

---@param algorithms Bilinear[]
---@return number gain The error of a tile of equal magnitudes, as a fraction of the bound, for a sum error of 1.
local function compute_gain(algorithms)
  local gain = UNIT_ROUNDOFF / WINDOW_TOLERANCE
  for _, algorithm in ipairs(algorithms) do
    gain = gain * algorithm.error_gain
  end
  return gain
end

---@param algorithms Bilinear[] One for each axis.
---@param channel_count integer
---@return boolean
function WinogradError.has_headroom(algorithms, channel_count)
  return compute_gain(algorithms) * estimate_sum_errors(channel_count).value * MIN_HEADROOM <= 1
end

---The maximum magnitude of the sliding operand over `reduced`, padded to full tiles. It is represented by its bit
---pattern, whose integer maximum takes one instruction and propagates NaN.
---@param state WinogradState
---@param reduced Polynomial[]
---@return Expr bits, Polynomial[] variables, OperandAxis[]
local function compute_magnitudes(state, reduced)
  local load, spatial_conditions, other_conditions = state.convolution.sliding, {}, {}
  for _, condition in ipairs(state.convolution.conditions) do
    local is_spatial = List.find(state.axes, function(axis)
      return Size.get_variables(condition)[axis.position]
    end)
    table.insert(is_spatial and spatial_conditions or other_conditions, condition)
  end
  local index, parallel_axes, substitutions = List.slice(load.sizes, 1), {}, {}
  for _, axis in ipairs(state.axes) do
    local pixel = Size.index(axis.position.name, load.tensor.shape[axis.source_axis])
    index[axis.source_axis], parallel_axes[#parallel_axes + 1], substitutions[pixel] =
      pixel, pixel, load.sizes[axis.source_axis]
    state.rank[pixel] = state.rank[axis.position]
  end
  for _, variable in ipairs(Stage.filter_used(load, state.convolution.variables)) do
    parallel_axes[#parallel_axes + 1] = not List.index_of(reduced, variable) and variable or nil
  end
  local bits = Expr.guard(other_conditions, Expr.apply("bits", Expr.apply("abs", Expr.load(load.tensor, index))), 0)
  bits = #reduced > 0
      and Stage.materialize(state, load.tensor.name .. "_magnitude", bits, parallel_axes, "max", reduced)
    or bits
  return Stage.pad_operand(state, Walk.substitute(bits, substitutions), spatial_conditions, "window")
end

local function estimate_output_error(axis, offset, errors)
  return reduce_max(List.map(axis.algorithm.error_weights[offset], function(weights)
    return Bilinear.sum_weighted(weights, errors)
  end))
end

-- An out-of-range output gets an infinite maximum, so that it never triggers the direct-sum fallback.
local function find_window_max(axis, offset, maxima)
  local first = axis.stride * (offset - 1) + 1
  local exists = axis.position.extent - axis.outputs * axis.tile - offset
  return Expr.guard({ exists }, reduce_max(List.slice(maxima, first, first + axis.tap.extent - 1)), math.huge)
end

---Materialises `combine(error, maximum)` for each output pixel. Both are separable, so each takes a pass per axis.
---@param state WinogradState
---@param channels Polynomial[]
---@param suffix string
---@param combine fun(error: Expr, maximum: Expr): Expr The error is relative to the bound, for a sum error of 1.
---@return Expr load
local function compare_windows(state, channels, suffix, combine)
  local bits, parallel_axes, operand_axes = compute_magnitudes(state, channels)
  local error = Expr.apply("from_bits", bits)
  local maximum, name = error, state.convolution.sliding.tensor.name
  for index, axis in ipairs(state.axes) do
    local offset = Stage.create_unrolled_index("offset", axis.outputs)
    local errors, maxima =
      Stage.load_tile(error, axis, operand_axes[index]), Stage.load_tile(maximum, axis, operand_axes[index])
    parallel_axes = List.without(parallel_axes, operand_axes[index].at)
    local function materialize(tensor_name, compute)
      local body = Stage.select_value(offset, List.build(axis.outputs, compute))
      return Stage.materialize_untiled(
        state,
        tensor_name,
        body,
        parallel_axes,
        axis.position,
        axis.outputs * axis.tile + offset
      )
    end
    if index == #state.axes then
      return materialize(name .. suffix, function(output)
        local scaled = estimate_output_error(axis, output, errors) * (UNIT_ROUNDOFF / WINDOW_TOLERANCE)
        return combine(scaled, find_window_max(axis, output, maxima))
      end)
    end
    error = materialize(name .. "_error", function(output)
      return estimate_output_error(axis, output, errors)
    end)
    maximum = materialize(name .. "_window_max", function(output)
      return find_window_max(axis, output, maxima)
    end)
    parallel_axes[#parallel_axes + 1] = axis.position
  end
  return error
end

---@param maximum Expr The largest magnitude in the window.
---@param is_accurate Expr
---@return Expr
local function select_verdict(maximum, is_accurate)
  return Expr.select(Expr.apply("eq", maximum, 0), 0, Expr.cast(Expr.select(is_accurate, 1, math.huge), "f32"))
end

local function exclude_variables(variables, excluded)
  return List.filter(variables, function(variable)
    return not List.index_of(excluded, variable)
  end)
end

---@param state WinogradState
---@param channel Polynomial
---@return Expr has_repeated_filter Whether any filter is constant along `channel`, as a filter of ones is.
local function detect_repeated_filters(state, channel)
  local load, statement = state.convolution.other, state.owner.statement --[[@as Statement]]
  local pair = Size.index(channel.name, Size.max(channel.extent - 1, 0))
  local weight, previous = Walk.substitute(load, { [channel] = pair + 1 }), Walk.substitute(load, { [channel] = pair })
  local score = Expr.select(Expr.apply("eq", weight, previous), 1 - REPEATED_FRACTION, -REPEATED_FRACTION)
  local filters, name = Stage.filter_used(load, statement.parallel_axes), load.tensor.name .. "_repeats"
  local terms = List.concat(List.without(Stage.filter_used(load, statement.reduction_axes), channel), { pair })
  state.rank[pair] = state.rank[channel]
  local scores = Stage.materialize(state, name, score * Expr.apply("abs", weight), filters, "sum", terms)
  return Expr.apply("lt", 0, Stage.materialize(state, name, scores, {}, "max", filters))
end

local function build_output_verdict(state)
  local convolution, algorithms = state.convolution, List.pluck(state.axes, "algorithm")
  local reduced = exclude_variables(convolution.variables, convolution.parallel_axes)
  local distinct_error, equal_error = estimate_sum_errors(Size.product(List.pluck(reduced, "extent")))
  local is_always_accurate = (equal_error.value or math.huge) * compute_gain(algorithms) <= 1
    and #List.pluck(algorithms, "mixes_windows") == 0
  if is_always_accurate then
    return nil
  end
  local channel = Stage.filter_used(convolution.other, reduced)[1]
  local sum_error = channel and Expr.select(detect_repeated_filters(state, channel), equal_error, distinct_error)
    or equal_error
  return compare_windows(state, Stage.filter_used(convolution.sliding, reduced), "_verdict", function(error, maximum)
    return select_verdict(maximum, Expr.apply("le", error * sum_error, maximum))
  end)
end

-- Each output pixel contributes an error and a tolerance to the filter gradient, both proportional to its own gradient.
local function build_filter_verdict(state)
  local convolution, statement = state.convolution, state.owner.statement
  local gradient = convolution.other
  local channels = List.filter(Stage.filter_used(convolution.sliding, convolution.variables), function(variable)
    return not gradient.uses[variable]
  end)
  local excess = compare_windows(state, channels, "_excess", function(error, maximum)
    return error * estimate_sum_errors(MAX_BLOCK_TERM_COUNT) - maximum
  end)
  local term, name = Expr.apply("abs", gradient) * excess, gradient.tensor.name .. "_excess"
  local filters, pixels =
    Stage.filter_used(term, statement.parallel_axes), Stage.filter_used(term, statement.reduction_axes)
  -- Ordinary inputs have no pixel with a positive excess, and then the gradient need not be read.
  local is_positive = Expr.cast(Expr.apply("invert", Expr.apply("le", excess, 0)), "i32")
  local variables = Stage.filter_used(excess, List.concat(statement.parallel_axes, statement.reduction_axes))
  local has_excess = Size.data(Stage.materialize(state, name, is_positive, {}, "max", variables)) - 1
  local total = Stage.materialize(state, name, Expr.guard({ has_excess }, term, 0), filters, "sum", pixels)
  return Stage.materialize(state, name, select_verdict(Expr.from(1), Expr.apply("le", total, 0)), filters)
end

---The maximum over each tap's window along one axis. With a stride of 1, the windows differ only at their ends, so the
---part that they share is read once.
---@param state WinogradState
---@param axis TiledAxis
---@param parallel_axes Polynomial[]
---@param load_bits fun(position: Size, condition: Size?): Expr
---@return Expr
local function reduce_tap_windows(state, axis, parallel_axes, load_bits)
  local name, length = state.convolution.sliding.tensor.name .. "_tap_max", axis.position.extent
  local tap_count = axis.tap.extent --[[@as integer]]
  local tap, result_axes =
    axis.is_flipped and tap_count - 1 - axis.tap or axis.tap, List.concat(parallel_axes, { axis.tap })
  if axis.stride ~= 1 then
    return Stage.materialize(
      state,
      name,
      load_bits(axis.stride * axis.position + tap),
      result_axes,
      "max",
      { axis.position }
    )
  end
  local inner, distance = Size.index("inner", Size.max(length - tap_count + 1, 0)), Size.index("distance", tap_count)
  for _, variable in ipairs(List.filter({ inner, distance }, Size.is_variable)) do
    state.rank[variable] = state.rank[axis.position]
  end
  local shared = Stage.materialize(state, name, load_bits(inner + tap_count - 1), parallel_axes, "max", { inner })
  local is_inside = length - 1 - distance
  local ends = build_max(load_bits(tap + distance, is_inside), load_bits(tap + length - 1 - distance, is_inside))
  return Stage.materialize(state, name, build_max(shared, ends), result_axes, "max", { distance })
end

-- The window of a tap covers an entire channel except for a few border rows and columns.
local function build_tap_verdict(state)
  local convolution, name = state.convolution, state.convolution.sliding.tensor.name .. "_tap"
  local batch =
    Stage.filter_used(convolution.sliding, exclude_variables(convolution.variables, convolution.parallel_axes))
  local bits, parallel_axes, operand_axes = compute_magnitudes(state, batch)
  for index = #state.axes, 1, -1 do
    local axis, padded_index = state.axes[index], operand_axes[index].at
    parallel_axes = List.without(parallel_axes, padded_index)
    bits = reduce_tap_windows(state, axis, parallel_axes, function(position, condition)
      local conditions, term =
        Walk.split_guard(Walk.substitute(bits, { [padded_index] = position }), Expr.const("i32", 0))
      -- The identity of this maximum has the bits of -0.
      return Expr.guard(List.concat(conditions, { condition }), term, Reducers.get_identity("max", "i32"))
    end)
    parallel_axes[#parallel_axes + 1] = axis.tap
  end
  local taps = List.pluck(state.axes, "tap")
  local channel_bits =
    Stage.materialize(state, name .. "_max", bits, exclude_variables(parallel_axes, taps), "max", taps)
  local maximum = Expr.apply("from_bits", bits)
  local is_accurate = Expr.apply("le", Expr.apply("from_bits", channel_bits) / MAX_TAP_RATIO, maximum)
  return Stage.materialize(state, name .. "_verdict", select_verdict(maximum, is_accurate), parallel_axes)
end

---@param state WinogradState
---@return Expr? verdict For one element of the result. Nil if no element can exceed the bound.
function WinogradError.build_verdict(state)
  if state.convolution.is_filter_gradient then
    return build_filter_verdict(state) * build_tap_verdict(state)
  end
  return build_output_verdict(state)
end

return WinogradError
