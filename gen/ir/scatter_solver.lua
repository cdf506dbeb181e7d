-- Converts `tensor[index] += operand`, with any index, to a statement that computes each element once.
-- Affine indices are solved for one of their variables; if an index is unsolvable, the statement remains a scatter.
local Expr = require("gen.ir.expr")
local Graph = require("gen.ir.graph")
local List = require("gen.support.list")
local Reducers = require("gen.ir.reducers")
local Size = require("gen.ir.size")
local Walk = require("gen.ir.walk")

local ScatterSolver = {}

---@class Scatter
---@field shape Size[]
---@field index Size[]
---@field variables Polynomial[]
---@field reducer Reducer
---@field body Expr
---@field preferred table<Polynomial, true>? The variables to solve for, where there is a choice.
---@field get_initial_value (fun(index: Size[]): Expr)? Returns the initial value of an element.

---Whether `index` enumerates exactly 0 to `size - 1`, as a mixed-radix number with the given `digits`.
---@param index Size
---@param size Size
---@param digits Polynomial[]
---@return boolean
local function is_mixed_radix_index(index, size, digits)
  local weight, remaining = 1, digits ---@type Size, Polynomial[]
  while #remaining > 0 do
    local digit = List.find(remaining, function(variable)
      return Size.get_stride(index, variable) == weight
    end)
    if not digit then
      return false
    end
    index, weight, remaining = index - weight * digit, weight * digit.extent, List.without(remaining, digit)
  end
  return index == 0 and weight == size
end

local function bind_variable(state, variable, value)
  for solved, solution in pairs(state.solved) do
    state.solved[solved] = Walk.substitute_size(solution, { [variable] = value })
  end
  state.solved[variable], state.open = value, List.without(state.open, variable)
  List.extend(state.conditions, { value, variable.extent - 1 - value })
end

local function add_parallel_axis(state, name, extent)
  local index = Size.index(name, extent)
  state.parallel_axes[#state.parallel_axes + 1] = index ~= 0 and index or nil
  return index
end

-- Splits `stride * variable + remainder` into polyphase components, one for each residue modulo `stride`. Within a
-- component the solution is affine, and taps that do not contribute to it are skipped.
local function solve_polyphase(state, variable, stride, remainder, size)
  local phase = add_parallel_axis(state, "phase", stride)
  if phase ~= 0 then
    phase.is_phase = true
  end
  local count = size % stride == 0 and size // stride or Size.ceil_div(size - phase, stride)
  local output_index = add_parallel_axis(state, variable.name, count)
  local tap = List.find(state.open, function(other)
    return other ~= variable and Size.get_stride(remainder, other) == 1
  end)
  if tap then
    local offset, step = phase - (remainder - tap), Size.index(tap.name, Size.ceil_div(tap.extent, stride))
    state.open[#state.open + 1] = step ~= 0 and step or nil
    bind_variable(state, tap, offset % stride + stride * step)
    bind_variable(state, variable, output_index + offset // stride - step)
  else
    state.conditions[#state.conditions + 1] = -((phase - remainder) % stride)
    bind_variable(state, variable, output_index + (phase - remainder) // stride)
  end
  return stride * output_index + phase
end

-- In `stride * a + b` with `b < stride`, solving for `a` eliminates the reduction.
local function find_leading_digit(index, unsolved)
  return #unsolved == 2
    and List.find(unsolved, function(variable, variable_index)
      local stride, other = Size.get_stride(index, variable), unsolved[3 - variable_index]
      return stride and Size.get_stride(index, other) == 1 and Size.is_provable(stride - other.extent)
    end)
end

---@return Size? index The index of the axis in terms of the parallel axes; nil if it cannot be solved.
local function solve_axis(state, index, size, preferred)
  local unsolved = List.filter(state.open, function(variable)
    return Size.get_variables(index)[variable]
  end)
  if is_mixed_radix_index(index, size, unsolved) then
    for _, variable in ipairs(unsolved) do
      state.parallel_axes[#state.parallel_axes + 1], state.open = variable, List.without(state.open, variable)
    end
    return index
  elseif #unsolved == 0 then
    local output_index = add_parallel_axis(state, "i", size)
    List.extend(state.conditions, { output_index - index, index - output_index })
    return output_index
  end
  local variable = find_leading_digit(index, unsolved)
    or List.min_by(unsolved, function(candidate)
      return (preferred[candidate] and 0 or 1) + 1 / (2 + math.abs(Size.estimate(candidate.extent)))
    end)
  local stride = Size.get_stride(index, variable)
  if
    not stride
    or next(Size.get_variables(stride))
    or #Size.find_atoms(index, "data") > 0
    or Size.is_broadcast_stride(stride)
  then
    return nil
  end
  local remainder = index - stride * variable
  if stride == 1 or stride == -1 then
    local output_index = add_parallel_axis(state, variable.name, size)
    bind_variable(state, variable, (output_index - remainder) * stride)
    return output_index
  end
  return Size.is_provable(stride) and solve_polyphase(state, variable, stride, remainder, size) or nil
end

---@param scatter Scatter
---@return Expr operand The identity where the index is out of bounds. Data-dependent indices are already checked.
function ScatterSolver.guard_operand(scatter)
  local bounds_conditions = {}
  for axis, index in ipairs(scatter.index) do
    List.extend(
      bounds_conditions,
      #Size.find_atoms(index, "data") == 0 and { index, scatter.shape[axis] - 1 - index } or {}
    )
  end
  return Expr.guard(bounds_conditions, scatter.body, Reducers.get_identity(scatter.reducer, scatter.body.type))
end

local function create_scatter_statement(scatter)
  local element_index = Graph.create_indices(scatter.shape)
  local initial_value = scatter.get_initial_value and scatter.get_initial_value(element_index)
    or Reducers.get_identity(scatter.reducer, scatter.body.type)
  return {
    parallel_axes = {},
    reduction_axes = scatter.variables,
    index = scatter.index,
    reducer = scatter.reducer,
    body = ScatterSolver.guard_operand(scatter),
    sequential_kind = "scatter",
    start = { index = element_index, value = initial_value },
  }
end

local function get_stride_magnitude(stride)
  return stride
    and not next(Size.get_variables(stride))
    and (Size.is_provable(stride) and stride or Size.is_provable(-stride) and -stride)
end

-- Whether the stride of `variable` in `index` exceeds the combined range of the other variables.
local function has_dominant_stride(index, variable, unsolved)
  local excess = get_stride_magnitude(Size.get_stride(index, variable))
  for _, other in ipairs(List.without(unsolved, variable)) do
    local stride = get_stride_magnitude(Size.get_stride(index, other))
    excess = excess and stride and excess - stride * (other.extent - 1)
  end
  return excess and Size.is_provable(excess - 1)
end

---Returns the variables along which different iterations may write the same element.
---@param index Size[]
---@param variables Polynomial[]
---@return Polynomial[]
function ScatterSolver.list_colliding_variables(index, variables)
  local distinct = List.find(variables, function(variable)
    return List.find(index, function(size)
      return has_dominant_stride(size, variable, variables)
    end)
  end)
  return distinct and ScatterSolver.list_colliding_variables(index, List.without(variables, distinct)) or variables
end

---Partitions the variables of a sequential statement.
---@param statement Statement
---@return Polynomial[] parallel_axes, Polynomial[] sequential_axes
function ScatterSolver.partition_variables(statement)
  local sequential_axes = statement.along and { statement.along }
    or ScatterSolver.list_colliding_variables(statement.index, statement.reduction_axes)
  return List.filter(statement.reduction_axes, function(variable)
    return not List.index_of(sequential_axes, variable)
  end),
    sequential_axes
end

---Operands whose index is out of bounds are skipped.
---@param scatter Scatter
---@return Statement
function ScatterSolver.solve(scatter)
  if scatter.get_initial_value then
    return create_scatter_statement(scatter)
  end
  local state = { open = List.slice(scatter.variables, 1), parallel_axes = {}, solved = {}, conditions = {} }
  local identity, index = Reducers.get_identity(scatter.reducer, scatter.body.type), {}
  local axes = List.sort_by(List.build(#scatter.shape, math.floor), function(axis)
    return Size.is_variable(scatter.index[axis]) and 0 or 1
  end)
  for _, axis in ipairs(axes) do
    local current = Walk.substitute_size(scatter.index[axis], state.solved)
    index[axis] = solve_axis(state, current, scatter.shape[axis], scatter.preferred or {})
    if not index[axis] then
      return create_scatter_statement(scatter)
    end
  end
  local body = Walk.substitute(Expr.guard(state.conditions, scatter.body, identity), state.solved)
  local parallel_axes = List.sort_by(state.parallel_axes, function(variable)
    return select(
      2,
      List.find(index, function(size)
        return Size.get_variables(size)[variable]
      end)
    )
  end)
  local unsolved = next(state.solved) and scatter
  return {
    parallel_axes = parallel_axes,
    reduction_axes = state.open,
    index = index,
    reducer = scatter.reducer,
    body = body,
    unsolved = unsolved,
  }
end

return ScatterSolver
