-- Checks the invariants that every pass must preserve. The tests run it after each pass.
local Graph = require("gen.ir.graph")
local List = require("gen.support.list")
local LoopNest = require("gen.ir.loop_nest")
local Walk = require("gen.ir.walk")
local format_ir = require("gen.ir.printer")

---@param owner Statement|LoopNest
---@param exprs Expr[]
---@param scope ExecutionScope?
---@return string? violation
local function check_variables(owner, exprs, scope)
  local is_bound = List.to_set(List.concat(owner.parallel_axes, owner.reduction_axes))
  while scope and scope.loop do
    is_bound[scope.loop.counter], scope = true, scope.outside
  end
  for _, expr in ipairs(exprs) do
    for variable in pairs(expr.uses) do
      -- The counter of a scan has a `loop`, and is accepted in any scope.
      if not (is_bound[variable] or variable.loop) then
        return ("no loop binds the variable '%s'"):format(variable.name)
      end
    end
  end
end

---@param tensor Tensor
---@param is_defined table<Tensor, true> The tensors that precede it.
---@return string? violation
local function check_tensor(tensor, is_defined)
  local statement = tensor.statement
  if is_defined[tensor] then
    return "the tensor is defined twice"
  elseif not statement then
    return nil
  elseif #statement.index ~= #tensor.shape then
    return ("the tensor has rank %d, but its statement has %d indices"):format(#tensor.shape, #statement.index)
  elseif #statement.reduction_axes > 0 and not statement.reducer then
    return "the statement has reduction axes but no reducer"
  elseif statement.sequential_kind ~= "ranking" and statement.body.type ~= tensor.type then
    return ("the tensor has type %s, but its statement computes %s"):format(tensor.type, statement.body.type)
  end
  for _, load in ipairs(Graph.list_loads(statement)) do
    local source = assert(load.tensor)
    if not is_defined[source] then
      return ("'%s' is read before it is defined"):format(source.name)
    elseif #load.sizes ~= #source.shape then
      return ("'%s' has rank %d, but is read with %d indices"):format(source.name, #source.shape, #load.sizes)
    end
  end
  return check_variables(statement, { statement.body }, tensor.execution_scope)
end

---@param nest Step
---@param form IrForm
---@return string? violation
local function check_nest(nest, form)
  if form == "steps" and not nest.family then
    return "the step has no loop family"
  elseif (nest.reducer == nil) ~= (nest.term == nil) then
    return "the nest must have both a reducer and a reduction operand, or neither"
  end
  local exprs = LoopNest.list_exprs(nest)
  for _, load in ipairs(Walk.list_loads(exprs)) do
    if #load.sizes ~= 1 then
      return ("'%s' is accessed with %d indices instead of one address"):format(load.tensor.name, #load.sizes)
    elseif load.tensor.alias_base then
      return ("'%s' is an alias, but is accessed instead of its base"):format(load.tensor.name)
    end
  end
  return check_variables(nest, exprs, nest.execution_scope)
end

---Raises an error that names the pass and shows the first invalid item. It is a `PassObserver`.
---@param pass_name string
---@param form IrForm
---@param ir table[]
local function verify_ir(pass_name, form, ir)
  local is_defined = {}
  for _, item in ipairs(ir) do
    local violation
    if form == "tensors" then
      violation, is_defined[item] = check_tensor(item, is_defined), true
    elseif item.loop then
      verify_ir(pass_name, form, item.steps or {})
    else
      violation = check_nest(item, form)
    end
    if violation then
      error(("invalid IR after the pass '%s': %s\n%s"):format(pass_name, violation, format_ir(form, { item })), 0)
    end
  end
end

return verify_ir
