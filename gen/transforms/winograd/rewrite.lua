-- Rewrites convolutions and their gradients with Winograd's algorithm where the cost model predicts a speedup. Both
-- operands are transformed one axis at a time, multiplied by one GEMM per point, and the result is transformed back.
local Bilinear = require("gen.transforms.winograd.bilinear")
local Expr = require("gen.ir.expr")
local List = require("gen.support.list")
local Program = require("gen.ir.program")
local Size = require("gen.ir.size")
local Stage = require("gen.transforms.winograd.stage")
local Walk = require("gen.ir.walk")
local WinogradError = require("gen.transforms.winograd.error_bound")
local choose_algorithms = require("gen.transforms.winograd.cost")
local match_convolution = require("gen.transforms.winograd.convolution")
local tablex = require("pl.tablex")

local function transform_operand(state, load, conditions, kind)
  local value, parallel_axes, operand_axes = Stage.pad_operand(state, load, conditions, kind)
  for axis_index, axis in ipairs(state.axes) do
    local operand_axis = operand_axes[axis_index]
    local point = Stage.create_unrolled_index("point", #operand_axis.matrix)
    local body = Stage.select_value(
      point,
      Bilinear.transform_to_points(operand_axis.matrix, Stage.load_tile(value, axis, operand_axis))
    )
    state.rank[point] = state.rank[axis.point]
    parallel_axes = List.concat(
      List.without(parallel_axes, operand_axis.at),
      { point },
      { operand_axis.step > 0 and axis.tile or nil }
    )
    value = Stage.materialize(state, load.tensor.name .. "_points", body, parallel_axes)
    value, parallel_axes =
      Walk.substitute(value, { [point] = axis.point }), List.concat(List.without(parallel_axes, point), { axis.point })
  end
  return value
end

-- The last pass replaces the tensor's own statement, and keeps the direct sum as the fallback for non-finite results.
local function emit_final_pass(state, axis, value, output_index, offset, verdict)
  local original, gives_taps = state.owner.statement, state.convolution.is_filter_gradient
  local variable = gives_taps and axis.tap or axis.position
  local substitutions =
    { [variable] = gives_taps and axis.is_flipped and variable.extent - 1 - output_index or output_index }
  local in_bounds = variable.extent - 1 - output_index
  -- The last tile may extend past the result, but the verdict does not.
  verdict = verdict
    and Walk.substitute(verdict, { [variable] = Size.min(substitutions[variable], variable.extent - 1) })
  state.owner.statement = {
    parallel_axes = List.concat(
      List.without(original.parallel_axes, variable),
      List.filter({ gives_taps and 0 or axis.tile, offset }, Size.is_variable)
    ),
    reduction_axes = {},
    index = List.map(original.index, function(index)
      return Walk.substitute_size(index, substitutions)
    end),
    -- Adding 0 turns the -0 of a negative rounding error times 0 into the +0 that the direct sum gives.
    body = verdict and Expr.apply("fma", value, verdict, 0) or value,
    fallback = {
      reduction_axes = original.reduction_axes,
      body = Expr.guard({ in_bounds }, Walk.substitute(original.body, substitutions), 0),
      within = in_bounds,
    },
  }
end

local function transform_result(state, value, parallel_axes, verdict)
  local gives_taps = state.convolution.is_filter_gradient
  for axis_index = #state.axes, 1, -1 do
    local axis = state.axes[axis_index]
    local matrix = axis.algorithm[gives_taps and "taps" or "outputs"]
    local values = List.map(matrix, function(_, point)
      return Walk.substitute(value, { [axis.point] = point - 1 })
    end)
    local offset = Stage.create_unrolled_index("offset", #matrix[1])
    local body = Stage.select_value(offset, Bilinear.transform_from_points(matrix, values))
    local output_index = gives_taps and offset or axis.outputs * axis.tile + offset
    if axis_index == 1 then
      return emit_final_pass(state, axis, body, output_index, offset, verdict)
    end
    local variable = gives_taps and axis.tap or axis.position
    local other_axes = List.without(List.without(parallel_axes, axis.point), axis.tile)
    parallel_axes = Stage.sort_variables(state, List.concat(other_axes, { variable }))
    value = Stage.materialize_untiled(state, state.owner.name .. "_points", body, other_axes, variable, output_index)
    value = gives_taps and axis.is_flipped and Walk.substitute(value, { [variable] = variable.extent - 1 - variable })
      or value
  end
end

---@param state WinogradState
---@param algorithms Bilinear[]
---@param cache table Only for the error estimates: a transformed operand is too large to keep live for reuse.
local function rewrite_convolution(state, algorithms, cache)
  local convolution, original = state.convolution, state.owner.statement --[[@as Statement]]
  local gives_taps, axis_count = convolution.is_filter_gradient, #convolution.axes
  for axis_index, variable in ipairs(convolution.variables) do
    local is_batch = convolution.sliding.uses[variable] and (convolution.other.uses[variable] or false) == gives_taps
    state.rank[variable] = (is_batch and axis_count or 2 * axis_count + 100) + axis_index / 100
  end
  state.axes = List.map(convolution.axes, function(sliding, axis_index)
    local axis = setmetatable({ algorithm = algorithms[axis_index] }, { __index = sliding })
    axis.outputs = #axis.algorithm.outputs[1]
    axis.tile = Size.index("tile", Size.ceil_div(axis.position.extent, axis.outputs))
    axis.point = Size.counter("point", #axis.algorithm.outputs)
    state.rank[axis.point] = axis_index - 1
    for _, variable in ipairs({ axis.tile, axis.position, axis.tap }) do
      state.rank[variable] = axis_count + axis_index
    end
    return axis
  end)
  local verdict = WinogradError.build_verdict(tablex.update({ cache = cache }, state))
  local other = transform_operand(state, convolution.other, {}, gives_taps and "outputs" or "taps")
  local term = transform_operand(state, convolution.sliding, convolution.conditions, "window") * other
  local parallel_axes, reduction_axes = List.pluck(state.axes, "point"), {}
  List.extend(
    gives_taps and reduction_axes or parallel_axes,
    List.filter(List.pluck(state.axes, "tile"), Size.is_variable)
  )
  for _, variable in ipairs(convolution.variables) do
    table.insert(List.index_of(original.reduction_axes, variable) and reduction_axes or parallel_axes, variable)
  end
  transform_result(
    state,
    Stage.materialize(state, state.owner.name .. "_points", term, parallel_axes, "sum", reduction_axes),
    parallel_axes,
    verdict
  )
end

---@param tensors Tensor[]
---@param target Target
---@return Tensor[]
local function apply_winograd(tensors, target)
  local result, cache = {}, { tensors = {}, counters = {} }
  for _, tensor in ipairs(tensors) do
    local is_candidate = tensor.statement and tensor.type == "f32" and tensor.execution_scope ~= Program.PREPARE
    local convolution = is_candidate and match_convolution(tensor.statement)
    local algorithms = convolution and choose_algorithms(convolution, Stage.is_const(convolution.other), target)
    if convolution and algorithms then
      rewrite_convolution(
        { tensors = result, owner = tensor, convolution = convolution, axes = {}, rank = {} },
        algorithms,
        cache
      )
    end
    result[#result + 1] = tensor
  end
  return result
end

return apply_winograd
