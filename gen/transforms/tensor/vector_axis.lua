-- Chooses the variable that each statement is vectorised along, which decides the layout of its result.
-- The cost of each choice includes its effect on the following statements, including those of the backward pass.
local Graph = require("gen.ir.graph")
local List = require("gen.support.list")
local LoopNest = require("gen.ir.loop_nest")
local Program = require("gen.ir.program")
local ScatterSolver = require("gen.ir.scatter_solver")
local Size = require("gen.ir.size")
local Storage = require("gen.ir.storage")
local VectorIsa = require("gen.target.vector_isa")
local Walk = require("gen.ir.walk")

local VectorAxis = {}

---The cost incurred if an operand is not contiguous along the vector axis.
---@class LayoutRequirement
---@field load Expr
---@field axis integer? The axis that must be contiguous; nil if no layout gives contiguous loads.
---@field cost number
---@field prefers_copy boolean A copy is cheaper than strided loads.

---@class VectorAxisOption
---@field vector_axis Polynomial
---@field isa VectorIsa
---@field inner integer? The axis of the result that it makes contiguous.
---@field cost number
---@field needs LayoutRequirement[]

-- Rough costs in cycles, which only have to rank the choices.
local TRANSPOSE_PER_ELEMENT, TRANSPOSE_CALL, ELEMENTS_IN_CACHE = 0.35, 20, 1 << 15
local STRIDED_VECTOR_COST, STRIDE_2_VECTOR_COST, HORIZONTAL_REDUCE_COST = 12, 3, 8
-- Vector loads along a sliding-window axis cross cache lines.
local UNALIGNED_COST_FACTOR = 1.15
-- If the first axis of a tensor is contiguous, the neighbouring elements that a window reads have large strides.
local FIRST_AXIS_PER_ELEMENT = 2
-- A dynamic size is often 1, such as the batch size in inference.
local DYNAMIC_EXTENT_PADDING_RATIO = 2
-- The lookahead is limited in a large graph, so that the search time is linear in the graph size.
local LOOKAHEAD_BUDGET, MIN_LOOKAHEAD = 40000, 24

local function estimate_product(sizes)
  local product = 1.0
  for _, size in ipairs(sizes) do
    product = product * math.max(Size.estimate(size), 1)
  end
  return product
end

local function estimate_padding_ratio(size, lanes)
  local length = estimate_product({ size })
  if not Size.to_integer(size) and lanes > 1 then
    return DYNAMIC_EXTENT_PADDING_RATIO * math.max(lanes / length, 1)
  end
  return math.ceil(length / lanes) * lanes / length
end

---@return integer? axis The only axis of `index` that uses `variable`, if its coefficient there is `stride`.
local function find_axis_with_stride(index, variable, stride)
  local axes = List.filter_map(index, function(size, axis)
    return Size.get_variables(size)[variable] and axis or nil
  end)
  local actual = #axes == 1 and Size.get_stride(index[axes[1]], variable) or nil
  return (Size.is_broadcast_stride(actual) and 1 or actual) == stride and axes[1] or nil
end

---@param load Expr
---@param vector_axis Polynomial
---@return integer? axis The axis that must be contiguous for `load` to be a contiguous vector load.
function VectorAxis.find_vector_axis(load, vector_axis)
  return find_axis_with_stride(load.sizes, vector_axis, 1)
end

local function estimate_transpose_cost(tensor, length, lanes)
  local element_count, padding_ratio = estimate_product(tensor.shape), estimate_padding_ratio(length, lanes)
  local per_element = TRANSPOSE_PER_ELEMENT * (padding_ratio > 1 and 1.5 * math.sqrt(padding_ratio) or 1)
  return tensor.execution_scope == Program.PREPARE and 0
    or TRANSPOSE_CALL + per_element * (element_count + math.max(element_count - ELEMENTS_IN_CACHE, 0))
end

---@param statement Statement
---@param load Expr
---@return Polynomial[]
function VectorAxis.list_used_variables(statement, load)
  return List.filter(List.concat(statement.parallel_axes, statement.reduction_axes), function(variable)
    return load.uses[variable]
  end)
end

---@param statement Statement
---@return boolean
function VectorAxis.is_copy(statement)
  return not statement.reducer and statement.body.op == "load" and #Graph.list_loads(statement) == 1
end

-- A load through a reshape has several variables on one axis. A copy can give each variable a separate axis.
local function can_unflatten(statement_info, load)
  local size = Size.product(List.pluck(VectorAxis.list_used_variables(statement_info.statement, load), "extent"))
  return size == Size.product(load.tensor.shape)
    and #Walk.list_subexprs({ load }) == 1
    and not statement_info.has_guards
end

local function estimate_vector_cost(statement_info, variable, lanes)
  local statement, streamed =
    statement_info.statement, List.filter(statement_info.loads, function(load)
      return load.uses[variable]
    end)
  local has_reuse = #streamed < #statement_info.loads
    and statement.reducer
    and List.find(statement.parallel_axes, function(row)
      return row ~= variable and not List.find(streamed, function(load)
        return load.uses[row]
      end)
    end)
  local is_sliding = statement.reducer
    and List.find(streamed, function(load)
      return List.find(load.sizes, function(index)
        return Size.get_variables(index)[variable] and #Size.find_atoms(index, "variable") > 1
      end)
    end)
  local instructions = math.max(Walk.estimate_cost({ statement.body }, variable), 1)
  -- With one vector per tile row, every multiplication needs a separate load.
  local load_cost = not has_reuse and 0.5 * #statement_info.loads
    or (Size.to_integer(variable.extent) or math.huge) <= lanes and 0.15
    or 0
  return (load_cost + 0.5 * instructions) * (is_sliding and UNALIGNED_COST_FACTOR or 1)
end

-- If the last index is `2 * variable + parity`, the vectors of even and odd elements are interleaved when stored.
local function can_interleave_stores(tensor, statement, variable, isa)
  local last = statement.index[#statement.index]
  local parity = last and last - 2 * variable
  return not statement.reducer
    and isa.ops[tensor.type].interleaves_stores
    and Size.is_variable(parity)
    and parity.extent == 2
end

local function create_option(statement_info, tensor, variable, target)
  local statement = statement_info.statement
  local is_parallel = List.index_of(statement_info.parallel_axes, variable)
  local contiguous_axis = is_parallel and find_axis_with_stride(statement.index, variable, 1)
  local isa = statement.sequential_kind and not contiguous_axis and target.scalar
    or VectorIsa.choose(target, { statement.body }, variable)
  local lanes = VectorIsa.get_effective_width(target, isa)
  local vector_count = statement_info.iterations * estimate_padding_ratio(variable.extent, lanes) / lanes
  local strided_cost = lanes > 1 and STRIDED_VECTOR_COST or 0.25
  local option = {
    vector_axis = variable,
    isa = isa,
    cost = statement_info.is_copy and 0 or vector_count * estimate_vector_cost(statement_info, variable, lanes),
  }
  option.needs = List.filter_map(statement_info.loads, function(load)
    if load.uses[variable] then
      local axis = find_axis_with_stride(load.sizes, variable, 1)
      local copy_cost = (axis or can_unflatten(statement_info, load))
          and estimate_transpose_cost(load.tensor, variable.extent, lanes)
        or math.huge
      copy_cost = target.reads_in_place and load.tensor.execution_scope == Program.PREPARE and math.huge or copy_cost
      local is_loop_invariant = tensor.execution_scope.loop
        and load.tensor.role ~= "carry"
        and load.tensor.execution_scope ~= tensor.execution_scope
      copy_cost = is_loop_invariant and copy_cost / estimate_product({ tensor.execution_scope.loop.counter.extent })
        or copy_cost
      local strided_read_cost = vector_count
        * (
          find_axis_with_stride(load.sizes, variable, 2) and math.min(strided_cost, STRIDE_2_VECTOR_COST)
          or strided_cost
        )
      return {
        load = load,
        axis = axis,
        cost = math.min(copy_cost, strided_read_cost),
        prefers_copy = copy_cost < strided_read_cost and not statement_info.is_copy,
      }
    end
  end)
  if statement.sequential_kind then
    local needs_transpose = contiguous_axis
      and contiguous_axis ~= Storage.get_contiguous_axis(tensor)
      and statement.start.value.op ~= "const"
    option.inner = contiguous_axis or nil
    option.cost = option.cost
      + vector_count
      + (needs_transpose and 2 * estimate_transpose_cost(tensor, variable.extent, lanes) or 0)
  elseif not is_parallel then
    option.cost = option.cost + (lanes > 1 and HORIZONTAL_REDUCE_COST or 1) * estimate_product(tensor.shape)
  elseif can_interleave_stores(tensor, statement, variable, isa) then
    option.inner = Storage.get_contiguous_axis(tensor)
    option.cost = option.cost + vector_count
  elseif
    not contiguous_axis or (Storage.has_fixed_layout(tensor) and contiguous_axis ~= Storage.get_contiguous_axis(tensor))
  then
    option.cost = option.cost
      + (statement_info.is_copy and math.huge or strided_cost * estimate_product(tensor.shape) / lanes)
  else
    option.inner = contiguous_axis
    option.cost = option.cost
      + (contiguous_axis == 1 and #tensor.shape > 2 and FIRST_AXIS_PER_ELEMENT * estimate_product(tensor.shape) or 0)
  end
  local iteration_count = tensor.execution_scope.loop
      and estimate_product({ tensor.execution_scope.loop.counter.extent })
    or 1
  option.cost = option.cost * iteration_count
  for _, requirement in ipairs(option.needs) do
    requirement.cost = requirement.cost * iteration_count
  end
  return option
end

local function list_options(tensor, statement, target)
  local variables = List.concat(statement.reduction_axes, statement.parallel_axes)
  local statement_info = {
    statement = statement,
    parallel_axes = statement.sequential_kind and ScatterSolver.partition_variables(statement)
      or statement.parallel_axes,
    loads = statement.fallback and Walk.list_loads({ statement.body }) or Graph.list_loads(statement),
    is_copy = VectorAxis.is_copy(statement),
    iterations = estimate_product(List.pluck(variables, "extent")),
    has_guards = List.index_of(List.pluck(Walk.list_subexprs({ statement.body }), "op"), "guard"),
  }
  -- Innermost variable first, since the first option wins a tie.
  return List.filter_map(variables, function(_, index)
    local variable = variables[#variables + 1 - index]
    local is_possible = not (variable.is_unrolled or LoopNest.bounds_another_loop(statement, variable))
    return is_possible and create_option(statement_info, tensor, variable, target) or nil
  end)
end

local function compute_total_cost(option, contiguous_axes)
  local total = option.cost
  for _, requirement in ipairs(option.needs) do
    total = (not requirement.axis or requirement.axis ~= contiguous_axes[requirement.load.tensor])
        and total + requirement.cost
      or total
  end
  return total
end

-- Returns the total cost of using `option` for `nodes[first]`, and the cheapest option for each node up to `last`.
local function estimate_greedy_cost(nodes, first, last, option, contiguous_axes)
  local total = 0
  for index = first, last do
    local node, min_cost = nodes[index], math.huge
    local best = index == first and option or node.options[1]
    for _, candidate in ipairs(index == first and { option } or node.options) do
      local cost = compute_total_cost(candidate, contiguous_axes)
      best, min_cost = cost < min_cost and candidate or best, math.min(cost, min_cost)
    end
    contiguous_axes[node.tensor], total = best.inner or node.last_axis, total + (min_cost < math.huge and min_cost or 0)
  end
  return total
end

-- In any layout but the caller's, an update would have to transpose both the old value and the new one.
local function keep_updates_in_place(nodes)
  local is_stored = {}
  for index = #nodes, 1, -1 do
    local node, tensor = nodes[index], nodes[index].tensor
    local is_update = is_stored[tensor] or tensor.update_target and tensor.update_target.argument
    if is_update and VectorAxis.is_copy(tensor.statement) then
      is_stored[tensor.statement.body.tensor] = true
    elseif is_update and not tensor.statement.reducer then
      local in_place = List.filter(node.options, function(option)
        return option.inner == node.last_axis
      end)
      node.options = #in_place > 0 and in_place or node.options
    end
  end
end

---@param tensors Tensor[]
---@param statements table<Tensor, Statement> The statements that need a vector axis.
---@param target Target
---@return table<Tensor, VectorAxisOption>
function VectorAxis.choose(tensors, statements, target)
  local nodes, contiguous_axes, chosen = {}, {}, {}
  for _, tensor in ipairs(tensors) do
    contiguous_axes[tensor] = Storage.get_contiguous_axis(tensor)
    nodes[#nodes + 1] = statements[tensor]
      and {
        tensor = tensor,
        last_axis = contiguous_axes[tensor],
        options = list_options(tensor, statements[tensor], target),
      }
  end
  keep_updates_in_place(nodes)
  local lookahead = math.max(LOOKAHEAD_BUDGET // math.max(#nodes, 1), MIN_LOOKAHEAD)
  for index, node in ipairs(nodes) do
    local ranked = List.sort_by(node.options, function(option)
      return compute_total_cost(option, contiguous_axes)
    end)
    -- An option cannot save later statements more than a few transposes of its result.
    local limit = compute_total_cost(ranked[1], contiguous_axes) + 4 * estimate_transpose_cost(node.tensor, 1, 8)
    local candidates = List.filter(ranked, function(option)
      return compute_total_cost(option, contiguous_axes) <= limit and option.cost < math.huge
    end)
    chosen[node.tensor] = #candidates < 2 and ranked[1]
      or List.min_by(candidates, function(option)
        return estimate_greedy_cost(nodes, index, math.min(index + lookahead, #nodes), option, contiguous_axes)
      end)
    contiguous_axes[node.tensor] = chosen[node.tensor].inner or node.last_axis
  end
  return chosen
end

return VectorAxis
