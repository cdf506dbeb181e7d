-- Recognises a convolution, or a gradient of one, in a sum of products.
local Expr = require("gen.ir.expr")
local List = require("gen.support.list")
local LoopNest = require("gen.ir.loop_nest")
local Size = require("gen.ir.size")
local Walk = require("gen.ir.walk")

---An axis on which the sliding operand depends on `position` and `tap` only through `stride * position + tap`.
---@class SlidingAxis
---@field position Polynomial
---@field tap Polynomial Has a static extent.
---@field stride integer
---@field source_axis integer The axis of the sliding operand that it indexes.
---@field is_flipped boolean The coefficient of `tap` is -1.

---@class Convolution
---@field axes SlidingAxis[]
---@field sliding Expr
---@field conditions Size[] The sliding operand is zero where any of these is false.
---@field other Expr Indexed by the taps if the result is indexed by the positions, and vice versa.
---@field is_filter_gradient boolean
---@field variables Polynomial[] The loop variables that are not part of `axes`.
---@field parallel_axes Polynomial[]

local MAX_TAPS = 8

local function collect_factors(expr, factors, conditions)
  if expr.op == "guard" and expr.args[2].value == 0 then
    collect_factors(expr.args[1], factors, List.extend(conditions, expr.sizes))
  elseif expr.op == "mul" then
    collect_factors(expr.args[1], factors, conditions)
    collect_factors(expr.args[2], factors, conditions)
  else
    factors[#factors + 1] = expr
  end
  return factors, conditions
end

local function match_sliding_axis(source_axis, sizes, statement, other)
  local index = sizes[source_axis]
  local variables = List.sort_by(
    List.filter(List.concat(statement.parallel_axes, statement.reduction_axes), function(variable)
      return Size.get_variables(index)[variable]
    end),
    function(variable)
      return Size.estimate(variable.extent) + (Size.get_stride(index, variable) == 1 and 0 or 0.5)
    end
  )
  local tap, position = variables[1], variables[2]
  local tap_count = #variables == 2 and Size.to_integer(tap.extent)
  local tap_step = tap_count and tap_count <= MAX_TAPS and Size.get_stride(index, tap)
  local stride = (tap_step == 1 or tap_step == -1) and Size.to_integer(Size.get_stride(index, position) or position)
  local is_sliding = stride
    and stride > 0
    and List.all(sizes, function(size)
      local tap_stride = Size.get_stride(size, tap)
      return tap_stride and Size.get_stride(size, position) == tap_stride * tap_step * stride
    end)
    and List.all(variables, function(variable)
      return (List.index_of(statement.reduction_axes, variable) ~= nil) == (other.uses[variable] or false)
    end)
    and other.uses[tap] ~= other.uses[position]
  return is_sliding
      and { position = position, tap = tap, stride = stride, is_flipped = tap_step == -1, source_axis = source_axis }
    or nil
end

local function uses_any(size, variables)
  return List.find(variables, function(variable)
    return Size.get_variables(size)[variable]
  end)
end

-- The magnitude of a pixel is a reduction over its channels, so no index or condition may involve both.
local function separates_pixels(axes, sliding, conditions, variables)
  local positions = List.pluck(axes, "position")
  return #axes == #List.filter(sliding.sizes, function(index)
    return uses_any(index, positions)
  end) and not List.find(conditions, function(condition)
    return uses_any(condition, positions) and uses_any(condition, variables)
  end)
end

local function match_operands(statement, sliding, other, conditions)
  local axes = List.filter_map(sliding.sizes, function(_, source_axis)
    return match_sliding_axis(source_axis, List.concat(sliding.sizes, conditions), statement, other)
  end) --[[@as table[] ]]
  local variables = List.concat(statement.parallel_axes, statement.reduction_axes)
  for _, axis in ipairs(axes) do
    variables = List.without(List.without(variables, axis.position), axis.tap)
  end
  local is_convolution = #axes > 0
    and #variables + 2 * #axes == #statement.parallel_axes + #statement.reduction_axes
    and separates_pixels(axes, sliding, conditions, variables)
    and List.all(axes, function(axis)
      return other.uses[axis.tap] == other.uses[axes[1].tap]
        and List.index_of(statement.index, other.uses[axis.tap] and axis.position or axis.tap)
    end)
    and List.all(variables, function(variable)
      return sliding.uses[variable] or not Expr.guard(conditions, sliding, 0).uses[variable]
    end)
  return is_convolution
      and {
        axes = axes,
        sliding = sliding,
        other = other,
        conditions = conditions,
        is_filter_gradient = not other.uses[axes[1].tap],
        variables = variables,
        parallel_axes = statement.parallel_axes,
      }
    or nil
end

---@param statement Statement
---@return Convolution?
local function match_convolution(statement)
  if statement.reducer ~= "sum" or statement.sequential_kind then
    return nil
  end
  local factors, conditions = collect_factors(statement.body, {}, {})
  local is_product_of_loads = #factors == 2
    and List.equals(Walk.list_loads({ statement.body }), Walk.list_loads(factors))
    and List.equals(Walk.list_subexprs(factors), factors)
    and factors[1].op == "load"
    and factors[2].op == "load"
    and LoopNest.is_rectangular(statement)
  return is_product_of_loads
      and (match_operands(statement, factors[1], factors[2], conditions) or match_operands(
        statement,
        factors[2],
        factors[1],
        conditions
      ))
    or nil
end

return match_convolution
