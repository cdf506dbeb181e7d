-- The gradient of an index statement: for each load, the same loops with the load and store indices swapped.
local Expr = require("gen.ir.expr")
local Graph = require("gen.ir.graph")
local List = require("gen.support.list")
local REDUCER_RULES = require("gen.autodiff.reducers")
local Reducers = require("gen.ir.reducers")
local ScatterSolver = require("gen.ir.scatter_solver")
local Size = require("gen.ir.size")
local Walk = require("gen.ir.walk")
local differentiate_scalar = require("gen.autodiff.scalar")

---The iteration space of a statement: rectangular loops, the output index, the guard conditions and the operand.
---@class Terms
---@field variables Polynomial[]
---@field preferred table<Polynomial, true>?
---@field index Size[]
---@field conditions Size[]
---@field term Expr

---@param statement Statement
---@return Terms
local function extract_iteration_space(statement)
  local unsolved = statement.unsolved
  if unsolved then
    local body, reducer = ScatterSolver.guard_operand(unsolved), unsolved.reducer
    statement = {
      parallel_axes = {},
      reduction_axes = unsolved.variables,
      index = unsolved.index,
      reducer = reducer,
      body = body,
    }
  end
  local conditions, term = {}, statement.body
  if statement.reducer then
    conditions, term = Walk.split_guard(term, Reducers.get_identity(statement.reducer, term.type))
  end
  local rectangular = {}
  local variables = List.map(List.concat(statement.parallel_axes, statement.reduction_axes), function(variable)
    if next(Size.get_variables(variable.extent)) then
      rectangular[variable] = Size.counter(variable.name, Size.get_bound(variable.extent, true) --[[@as Size]])
      conditions = List.concat({ variable.extent - 1 - rectangular[variable] }, conditions)
    end
    return rectangular[variable] or variable
  end)
  local rewrite, rewrite_size = Walk.create_rewriter({ atoms = rectangular })
  return {
    variables = variables,
    preferred = List.to_set(List.slice(variables, 1, #statement.parallel_axes)),
    conditions = List.map(conditions, rewrite_size),
    index = List.map(statement.index, rewrite_size),
    term = rewrite(term),
  }
end

local function define_scatter(graph, source, name, scatter)
  local tensor = graph:define(name, scatter.shape, ScatterSolver.solve(scatter))
  tensor.after = source.after
  return tensor
end

---@alias Chain fun(term: Expr, index: Size[]): Expr Returns the gradient with respect to one reduction operand.

---@return Chain
local function differentiate_reduction(graph, tensor, iteration_space, gradient)
  local reducer, initializer = tensor.statement.reducer, tensor.statement.start
  local has_initializer = initializer and initializer.value.op ~= "const"
  -- Reduces `transform` of each operand, and of the initial value, over the loops of the statement.
  local function define_helper_reduction(name, helper_reducer, transform)
    local function compute_operand(term, index)
      return Expr.cast(transform(term, index), tensor.type)
    end
    return define_scatter(graph, tensor, name, {
      shape = tensor.shape,
      index = iteration_space.index,
      variables = iteration_space.variables,
      reducer = helper_reducer,
      body = Expr.guard(
        iteration_space.conditions,
        compute_operand(iteration_space.term, iteration_space.index),
        Reducers.get_identity(helper_reducer, tensor.type)
      ),
      get_initial_value = has_initializer and function(index)
        return compute_operand(Expr.load(initializer.value.tensor, index), index)
      end or nil,
    })
  end
  local rule = REDUCER_RULES[reducer] or { helpers = {} }
  local helpers = List.map(rule.helpers, function(helper)
    return define_helper_reduction(helper.name, helper.reducer, function(term, index)
      return helper.of(term, Expr.load(tensor, index))
    end)
  end)
  local scaled_gradient = rule.divides
      and graph:map("share", tensor.shape, function(index)
        return Expr.load(gradient, index) / Expr.load(helpers[1], index)
      end)
    or gradient
  return function(term, index)
    local operands = List.map(List.concat({ tensor, scaled_gradient }, helpers), function(operand)
      return Expr.load(operand, index)
    end)
    return rule.chain and rule.chain(term, table.unpack(operands)) or operands[2]
  end
end

-- Of the operands that are stored to the same element, only the last has a gradient.
local function differentiate_last(graph, tensor, iteration_space, gradient)
  local colliding, element_gradient =
    ScatterSolver.list_colliding_variables(iteration_space.index, iteration_space.variables),
    Expr.load(gradient, iteration_space.index)
  if #colliding == 0 then
    return element_gradient
  end
  local extents = List.pluck(colliding, "extent")
  local write_order = Expr.cast(
    Size.flatten_index(colliding, extents),
    Size.is_provable(0x7fffffff - Size.product(extents)) and "i32" or "i64"
  )
  -- The write order is invariant along an axis indexed by an otherwise unused variable, so that axis is dropped.
  local index, shape, uses = {}, {}, {}
  for _, size in ipairs(List.concat(iteration_space.index, iteration_space.conditions)) do
    for variable in pairs(Size.is_variable(size) and {} or Size.get_variables(size)) do
      uses[variable] = true
    end
  end
  for axis, size in ipairs(iteration_space.index) do
    if not Size.is_variable(size) or uses[size] then
      index[#index + 1], shape[#shape + 1] = size, tensor.shape[axis]
    end
  end
  local last_write = define_scatter(graph, tensor, "latest", {
    shape = shape,
    index = index,
    variables = List.filter(iteration_space.variables, function(variable)
      return uses[variable] or List.index_of(colliding, variable)
    end),
    reducer = "max",
    body = Expr.guard(iteration_space.conditions, write_order, Reducers.get_identity("max", write_order.type)),
  })
  return Expr.select(Expr.apply("eq", Expr.load(last_write, index), write_order), element_gradient, 0)
end

local function zero_overwritten_gradient(graph, tensor, iteration_space, gradient)
  return define_scatter(graph, tensor, gradient.name, {
    shape = tensor.shape,
    index = iteration_space.index,
    variables = iteration_space.variables,
    reducer = "last",
    body = Expr.guard(
      iteration_space.conditions,
      Expr.const(tensor.type, 0),
      Reducers.get_identity("last", tensor.type)
    ),
    get_initial_value = function(index)
      return Expr.load(gradient, index)
    end,
  })
end

-- An operand of a prefix sum contributes to its own output and all later ones, so its gradient is a suffix sum.
local function differentiate_prefix_sum(graph, tensor, gradient)
  local statement = tensor.statement
  local reversed_index = List.map(statement.index, function(index)
    return Walk.substitute_size(index, { [statement.along] = statement.along.extent - 1 - statement.along })
  end)
  local reversed = Graph.rewrite_statement(statement, Walk.create_rewriter({}))
  reversed.index, reversed.body = reversed_index, Expr.load(gradient, reversed_index)
  return Expr.load(graph:define(gradient.name, tensor.shape, reversed), statement.index)
end

local function compute_seeds(graph, tensor, iteration_space, gradient)
  local statement = tensor.statement
  if statement.sequential_kind == "running" then
    return differentiate_prefix_sum(graph, tensor, gradient)
  elseif statement.reducer == "last" then
    local initializer_gradient = zero_overwritten_gradient(graph, tensor, iteration_space, gradient)
    return differentiate_last(graph, tensor, iteration_space, gradient),
      Expr.load(initializer_gradient, statement.start.index)
  end
  local chain = differentiate_reduction(graph, tensor, iteration_space, gradient)
  return chain(iteration_space.term, iteration_space.index),
    statement.start and chain(statement.start.value, statement.start.index)
end

local function define_contributions(graph, tensor, iteration_space, seed, requires_gradient)
  return List.map(differentiate_scalar(iteration_space.term, seed, requires_gradient), function(contribution)
    local source, term = assert(contribution.load.tensor), contribution.term
    if not tensor.statement.reducer and iteration_space.term.op ~= "load" then
      term = Walk.replace(term, iteration_space.term, Expr.load(tensor, iteration_space.index))
    end
    return {
      source = source,
      gradient = define_scatter(graph, tensor, "grad_" .. source.name, {
        shape = source.shape,
        index = contribution.load.sizes,
        variables = iteration_space.variables,
        preferred = iteration_space.preferred,
        reducer = "sum",
        body = Expr.guard(iteration_space.conditions, term, 0),
      }),
    }
  end)
end

---@param graph Graph
---@param tensor Tensor
---@param gradient Tensor
---@param requires_gradient fun(tensor: Tensor): boolean
---@return {source: Tensor, gradient: Tensor}[]
local function differentiate_statement(graph, tensor, gradient, requires_gradient)
  local statement = tensor.statement --[[@as Statement]]
  local iteration_space, initializer = extract_iteration_space(statement), statement.start
  local seed, initializer_seed = compute_seeds(graph, tensor, iteration_space, gradient)
  local contributions = define_contributions(graph, tensor, iteration_space, seed, requires_gradient)
  if initializer then
    local variables = List.filter(initializer.index, Size.is_variable)
    local initializer_space =
      { variables = variables, index = initializer.index, conditions = {}, term = initializer.value }
    List.extend(
      contributions,
      define_contributions(graph, tensor, initializer_space, initializer_seed, requires_gradient)
    )
  end
  return contributions
end

return differentiate_statement
