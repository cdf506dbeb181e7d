-- An activation and its derivative often share a math function. If the gradient is computed in the same pass, the
-- derivative is computed with the activation and saved instead of their operand.
local DType = require("gen.ir.dtype")
local Expr = require("gen.ir.expr")
local Graph = require("gen.ir.graph")
local List = require("gen.support.list")
local Program = require("gen.ir.program")
local Walk = require("gen.ir.walk")

local MIN_SHARED_COST = 8

---@return Expr? load The only load, if `tensor` is an elementwise function of one source.
local function get_elementwise_load(tensor)
  local statement = tensor.statement
  local loads = not (statement.reducer or tensor.role)
    and Graph.has_identity_index(statement)
    and Graph.list_loads(statement)
  local load = loads and #loads == 1 and loads[1]
  return load and List.equals(load.sizes, statement.index) and List.equals(load.tensor.shape, tensor.shape) and load
    or nil
end

local function list_factors(expr)
  return expr.op == "mul" and List.concat(list_factors(expr.args[1]), list_factors(expr.args[2])) or { expr }
end

-- Returns the product of the factors that depend only on `load`, and the product of the other factors.
local function partition_factors(body, load)
  local products = {}
  for _, factor in ipairs(list_factors(body)) do
    local depends_only_on_load = List.all(Walk.list_subexprs({ factor }), function(subexpr)
      return subexpr == load or subexpr.op ~= "load" and #subexpr.sizes == 0
    end)
    products[depends_only_on_load] = products[depends_only_on_load] and products[depends_only_on_load] * factor
      or factor
  end
  return products[true], products[false]
end

local function list_loads_from(source, expr)
  return List.filter(Walk.list_loads({ expr }), function(load)
    return load.tensor == source
  end)
end

---@return Tensor? derivative The new tensor, which `gradient` is rewritten to read.
local function extract_derivative(source, activation, gradient)
  local activation_load, load = get_elementwise_load(activation), list_loads_from(source, gradient.statement.body)[1]
  if not (activation_load and load and DType.is_float(gradient.type)) or gradient.statement.reducer then
    return nil
  end
  local derivative, other_factors = partition_factors(gradient.statement.body, load)
  if not (derivative and other_factors) or #list_loads_from(source, other_factors) > 0 then
    return nil
  end
  local body, statement = Walk.replace(derivative, load, activation_load), activation.statement
  if
    Walk.estimate_cost({ body })
      + Walk.estimate_cost({ statement.body })
      - Walk.estimate_cost({ body, statement.body })
    < MIN_SHARED_COST
  then
    return nil
  end
  local saved = Graph.create_derived_tensor(activation, "_slope", {
    statement = { parallel_axes = statement.parallel_axes, reduction_axes = {}, index = statement.index, body = body },
    is_materialized = true,
  })
  gradient.statement.body = other_factors * Expr.load(saved, load.sizes)
  return saved
end

---@param tensors Tensor[]
---@return Tensor[]
local function save_derivatives(tensors)
  local readers, derivatives, result = Program.map_readers(tensors), {}, {}
  for _, source in ipairs(tensors) do
    local first, second, third = table.unpack(readers[source])
    if
      second
      and not third
      and source.statement
      and first.execution_scope == second.execution_scope
      and not derivatives[first]
    then
      derivatives[first] = extract_derivative(source, first, second)
    end
  end
  for _, tensor in ipairs(tensors) do
    List.extend(result, { tensor, derivatives[tensor] })
  end
  return result
end

return save_derivatives
