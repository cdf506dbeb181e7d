-- Builds the intermediate tensors of one convolution that is rewritten by Winograd's algorithm.
local Expr = require("gen.ir.expr")
local Graph = require("gen.ir.graph")
local List = require("gen.support.list")
local Program = require("gen.ir.program")
local Size = require("gen.ir.size")
local Walk = require("gen.ir.walk")

local Stage = {}

---@class TiledAxis: SlidingAxis
---@field algorithm Bilinear
---@field outputs integer The output count per tile.
---@field tile Size
---@field point Size

---@class WinogradState
---@field tensors Tensor[] Receives each new tensor.
---@field owner Tensor The result of the convolution.
---@field convolution Convolution
---@field axes TiledAxis[]
---@field rank table<Size, number> Sort key of each variable among the axes of a new tensor.
---@field cache {tensors: table<string, Tensor>, counters: table<string, Polynomial>}? Lets convolutions share tensors.

---How an operand is tiled along one axis.
---@class OperandAxis
---@field matrix number[][]
---@field step integer The distance between consecutive tiles.
---@field at Polynomial Indexes the padded operand.
---@field atoms table<Polynomial, Size> The position and the tap, in terms of `padded_index`.
---@field last Size The last value of `padded_index` that the convolution reads.

---@param name string
---@param count integer
---@return Size index Its loop is fully unrolled.
function Stage.create_unrolled_index(name, count)
  local index = Size.index(name, count)
  if index ~= 0 then
    index.is_unrolled = true
  end
  return index
end

---@param index Size An unrolled index.
---@param values Expr[]
---@return Expr
function Stage.select_value(index, values)
  local selected = values[#values]
  for value_index = #values - 1, 1, -1 do
    selected = Expr.guard({ value_index - 1 - index }, values[value_index], selected)
  end
  return selected
end

---@param expr Expr
---@param variables Polynomial[]
---@return Polynomial[]
function Stage.filter_used(expr, variables)
  return List.filter(variables, function(variable)
    return expr.uses[variable]
  end)
end

---The points are outermost and the channels innermost, which is the layout that the contraction needs.
---@param state WinogradState
---@param variables Size[]
---@return Polynomial[]
function Stage.sort_variables(state, variables)
  return List.sort_by(List.filter(variables, Size.is_variable), function(variable)
    return state.rank[variable]
  end)
end

---@param expr Expr
---@return boolean can_run_in_prepare
function Stage.is_const(expr)
  return List.all(Walk.list_subexprs({ expr }), function(subexpr)
    return (not subexpr.tensor or subexpr.tensor.execution_scope == Program.PREPARE)
      and List.all(subexpr.sizes, function(size)
        return #Size.find_atoms(size, "symbol") == 0
          and List.all(Size.find_atoms(size, "variable"), function(variable)
            return Size.to_integer(variable.extent) and not variable.loop
          end)
      end)
  end)
end

---If `state.cache` is set, reuses an equal tensor of another convolution, provided that it is always computed first.
---@param state WinogradState
---@param name string
---@param statement Statement
---@return Tensor
function Stage.define_tensor(state, name, statement)
  local shape = List.map(statement.index, function(index)
    return Size.is_variable(index) and index.extent or Size.get_bound(index, true) + 1
  end)
  local execution_scope = Stage.is_const(statement.body) and Program.PREPARE or state.owner.execution_scope --[[@as ExecutionScope]]
  local cache = state.cache or { tensors = {}, counters = {} }
  local key = Program.compute_statement_key(statement, shape, cache.counters)
  local tensor = cache.tensors[key]
  if
    not (
      tensor
      and (
        tensor.execution_scope == execution_scope
        or tensor.execution_scope.pass == "forward" and not tensor.execution_scope.loop
      )
    )
  then
    tensor = Graph.create_derived_tensor(
      state.owner,
      "",
      { name = name, shape = shape, statement = statement, execution_scope = execution_scope }
    )
    cache.tensors[key] = tensor
    table.insert(state.tensors, tensor)
  end
  return tensor
end

---Materialises `body`, or its reduction over `reduction_axes`, with an axis for each variable of `parallel_axes`.
---@param state WinogradState
---@param name string
---@param body Expr
---@param parallel_axes Size[]
---@param reducer Reducer?
---@param reduction_axes Size[]?
---@return Expr load
function Stage.materialize(state, name, body, parallel_axes, reducer, reduction_axes)
  parallel_axes, reduction_axes =
    Stage.sort_variables(state, parallel_axes), Stage.sort_variables(state, reduction_axes or {})
  local statement = {
    parallel_axes = parallel_axes,
    reduction_axes = reduction_axes,
    index = parallel_axes,
    body = body,
    reducer = #reduction_axes > 0 and reducer or nil,
  }
  return Expr.load(Stage.define_tensor(state, name, statement), parallel_axes)
end

---Materialises `body` with its tile and offset variables merged into the single axis `variable`.
---@param state WinogradState
---@param name string
---@param body Expr
---@param other_axes Size[] The other parallel axes.
---@param variable Polynomial
---@param index Size The value of `variable` in terms of the tile and the offset.
---@return Expr load
function Stage.materialize_untiled(state, name, body, other_axes, variable, index)
  local axes = Stage.sort_variables(state, List.concat(other_axes, { variable }))
  local statement = {
    parallel_axes = List.filter(
      List.concat(
        other_axes,
        List.sort_by(Size.find_atoms(index, "variable"), function(index_variable)
          return index_variable.is_unrolled and 1 or 0
        end)
      ),
      Size.is_variable
    ),
    reduction_axes = {},
    body = body,
    index = List.map(axes, function(axis)
      return axis == variable and index or axis
    end),
  }
  return Expr.load(Stage.define_tensor(state, name, statement), axes)
end

local function describe_operand_axis(axis, kind)
  local tap_count, position_count = axis.tap.extent, axis.position.extent
  local matrix = axis.algorithm[kind]
  local step = ({ window = axis.stride * axis.outputs, outputs = axis.outputs, taps = 0 })[kind]
  local padded_index =
    Size.counter(axis.position.name, step * (Size.ceil_div(position_count, axis.outputs) - 1) + #matrix[1])
  local tap = axis.is_flipped and tap_count - 1 - padded_index or padded_index
  return {
    matrix = matrix,
    step = step,
    at = padded_index,
    atoms = kind == "outputs" and { [axis.position] = padded_index } or { [axis.position] = 0, [axis.tap] = tap },
    last = ({ window = axis.stride * (position_count - 1) + tap_count, outputs = position_count, taps = tap_count })[kind]
      - 1,
  }
end

---Zero-pads an operand to a multiple of the tile size.
---@param state WinogradState
---@param load Expr
---@param conditions Size[] The operand is zero where any of these is false.
---@param kind "window"|"taps"|"outputs"
---@return Expr value, Polynomial[] variables, OperandAxis[]
function Stage.pad_operand(state, load, conditions, kind)
  local value, variables = Expr.guard(conditions, load, 0), Stage.filter_used(load, state.convolution.variables)
  local operand_axes = List.map(state.axes, function(axis)
    local operand_axis = describe_operand_axis(axis, kind)
    local guard_conditions, unguarded =
      Walk.split_guard(Walk.substitute(value, operand_axis.atoms), Expr.const(load.type, 0))
    local is_implied = List.find(guard_conditions, function(condition)
      return Size.is_provable(operand_axis.last - operand_axis.at - condition)
    end)
    value = Expr.guard(
      List.concat(guard_conditions, { not is_implied and operand_axis.last - operand_axis.at or nil }),
      unguarded,
      0
    )
    variables[#variables + 1], state.rank[operand_axis.at] = operand_axis.at, state.rank[axis.position]
    return operand_axis
  end)
  return value, variables, operand_axes
end

---@param value Expr
---@param axis TiledAxis
---@param operand_axis OperandAxis
---@return Expr[] values The elements of one tile along `axis`.
function Stage.load_tile(value, axis, operand_axis)
  return List.map(operand_axis.matrix[1], function(_, column)
    return Walk.substitute(value, { [operand_axis.at] = operand_axis.step * axis.tile + column - 1 })
  end)
end

return Stage
