-- Folds a constant scale that follows a contraction, such as a batch norm's, into its constant operand in `prepare`.
local DType = require("gen.ir.dtype")
local Expr = require("gen.ir.expr")
local Graph = require("gen.ir.graph")
local List = require("gen.support.list")
local Program = require("gen.ir.program")
local Size = require("gen.ir.size")
local Walk = require("gen.ir.walk")

local function is_prepare_constant(expr)
  return List.all(Walk.list_subexprs({ expr }), function(subexpr)
    return subexpr.op ~= "guard"
      and subexpr.op ~= "index"
      and (subexpr.op ~= "load" or subexpr.tensor.execution_scope == Program.PREPARE)
  end)
end

local function find_constant_factor(tensor)
  local statement = tensor.statement
  local is_contraction = statement
    and statement.reducer == "sum"
    and not (statement.sequential_kind or tensor.is_materialized or tensor.execution_scope == Program.PREPARE)
    and DType.is_float(tensor.type)
    and statement.body.op == "mul"
  return is_contraction
    and List.find(statement.body.args, function(factor)
      return factor.op == "load" and is_prepare_constant(factor)
    end)
end

-- Returns the outermost subexpression of `body` of the form `scale * load + shift`, with constant `scale` and `shift`.
local function find_affine_subexpr(body, load, can_scale)
  local affine, scale, shift = load, Expr.const(load.type, 1), Expr.const(load.type, 0)
  for _, subexpr in ipairs(Walk.list_subexprs({ body })) do
    local operand_index = List.index_of(subexpr.args, affine)
    local other = operand_index and #subexpr.args == 2 and subexpr.args[3 - operand_index]
    if other and is_prepare_constant(other) then
      if subexpr.op == "add" or (subexpr.op == "sub" and operand_index == 1) then
        affine, shift = subexpr, Expr.apply(subexpr.op, shift, other)
      elseif subexpr.op == "mul" and other.op ~= "const" and can_scale(other) then
        affine, scale, shift = subexpr, scale * other, shift.value == 0 and shift or shift * other
      end
    end
  end
  return affine, scale, shift
end

local function list_used_variables(statement, expr)
  return List.filter(List.concat(statement.parallel_axes, statement.reduction_axes), function(variable)
    return expr.uses[variable]
  end)
end

local function materialize_in_prepare(new_tensors, name, owner, expr)
  local parallel_axes = list_used_variables(owner.statement, expr)
  local statement = { parallel_axes = parallel_axes, reduction_axes = {}, index = parallel_axes, body = expr }
  new_tensors[#new_tensors + 1] = Graph.create_tensor({
    name = name,
    type = expr.type,
    shape = List.pluck(parallel_axes, "extent"),
    statement = statement,
    origin = owner.origin,
    execution_scope = Program.PREPARE,
  })
  return Expr.load(new_tensors[#new_tensors], parallel_axes)
end

local function fold_weight_scale(new_tensors, contraction, factor, reader)
  local body = reader.statement.body
  local loads = List.filter(Graph.list_loads(reader.statement), function(load)
    return load.tensor == contraction
  end)
  local substitutions = {}
  for axis, index in ipairs(loads[1].sizes) do
    substitutions[index] = Size.is_variable(index) and contraction.statement.index[axis] or nil
  end
  local affine, scale, shift = find_affine_subexpr(body, loads[1], function(other)
    return List.all(list_used_variables(reader.statement, other), function(variable)
      return substitutions[variable] and factor.uses[substitutions[variable]]
    end)
  end)
  local scaled = factor * Walk.substitute(scale, substitutions)
  local variables =
    List.concat(list_used_variables(contraction.statement, factor), list_used_variables(reader.statement, shift))
  local can_fold = #loads == 1
    and scale.op ~= "const"
    and not List.index_of(Walk.list_loads({ Walk.replace(body, affine, Expr.const(affine.type, 0)) }), loads[1])
    and not List.index_of(List.pluck(Walk.list_subexprs({ body }), "op"), "guard")
    and Size.to_integer(Size.product(List.pluck(variables, "extent")))
    and List.all(Walk.list_loads({ scaled, shift }), function(load)
      return #Size.find_atoms(Size.flatten_index(load.sizes, load.tensor.shape), "symbol") == 0
    end)
  if can_fold then
    contraction.statement.body = Walk.replace(
      contraction.statement.body,
      factor,
      materialize_in_prepare(new_tensors, factor.tensor.name, contraction, scaled)
    )
    reader.statement.body = Walk.replace(
      body,
      affine,
      shift.op == "const" and loads[1] + shift or loads[1] + materialize_in_prepare(new_tensors, "shift", reader, shift)
    )
  end
end

---@param tensors Tensor[]
---@return Tensor[]
local function fold_weight_scales(tensors)
  local readers, new_tensors = Program.map_readers(tensors), {}
  for _, tensor in ipairs(tensors) do
    local factor, reader = find_constant_factor(tensor), readers[tensor][1]
    if
      factor
      and #readers[tensor] == 1
      and not (reader.statement.sequential_kind or reader.execution_scope.loop or tensor.execution_scope.loop)
    then
      fold_weight_scale(new_tensors, tensor, factor, reader)
    end
  end
  if #new_tensors == 0 then
    return tensors
  end
  return Program.remove_dead_tensors(List.sort_by(List.concat(tensors, new_tensors), function(tensor)
    return tensor.execution_scope == Program.PREPARE and 0 or 1
  end))
end

return fold_weight_scales
