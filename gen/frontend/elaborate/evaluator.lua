-- Evaluates expressions in shapes, formulas and bodies. Each operation dispatches on the kinds of its operands.
local BoundsChecks = require("gen.frontend.elaborate.bounds_checks")
local Builtins = require("gen.frontend.elaborate.builtins")
local Diagnostic = require("gen.support.diagnostic")
local Expr = require("gen.ir.expr")
local Graph = require("gen.ir.graph")
local List = require("gen.support.list")
local Operators = require("gen.frontend.elaborate.operators")
local Size = require("gen.ir.size")
local Syntax = require("gen.frontend.parse.syntax")
local Value = require("gen.frontend.elaborate.value")
local apply_primitive = require("gen.frontend.elaborate.primitive")

local Evaluator = {}

local CONSTANTS = { none = Value.NONE, inf = math.huge, pi = math.pi }
CONSTANTS["true"], CONSTANTS["false"], CONSTANTS.True, CONSTANTS.False = true, false, true, false

---@type table<string, fun(scope: Scope, tree: Syntax): any>
local rules = {}

---@param scope Scope
---@param tree Syntax
---@return any
function Evaluator.evaluate(scope, tree)
  local value = rules[tree.kind](scope, tree)
  if scope.graph.observe and tree.kind ~= "call" then
    scope.graph.observe(scope, tree, value)
  end
  return value
end
local evaluate = Evaluator.evaluate

---Evaluates `items`, splicing in the elements of spread lists.
---@param scope Scope
---@param items Syntax[]
---@param splice_all boolean?
---@return any[]
function Evaluator.evaluate_items(scope, items, splice_all)
  local values = {}
  for _, item in ipairs(items) do
    local results = Evaluator.evaluate_results(scope, item)
    -- Spreading a call that returns tensors yields all of its results.
    local value = item.spread and Graph.is_tensor(results[1]) and Value.create_list(results) or results[1]
    if item.spread or (splice_all and Value.is_list(value)) then
      List.extend(values, Diagnostic.call_with_location(item.location, Value.expect_list, value))
    else
      values[#values + 1] = value
    end
  end
  return values
end

---@param scope Scope
---@param items Syntax[] The arguments of a call.
---@return any[] positional, Keyword[] keywords
function Evaluator.evaluate_arguments(scope, items)
  local positional, keywords = {}, {}
  for _, item in ipairs(items) do
    if item.keyword then
      keywords[#keywords + 1] = { name = item.keyword, value = evaluate(scope, item), location = item.location }
    elseif #keywords > 0 then
      Diagnostic.raise_at(item.location, "an argument without a name cannot follow one with a name")
    else
      List.extend(positional, Evaluator.evaluate_items(scope, { item }))
    end
  end
  return positional, keywords
end

local function raise_unknown_op(ops, tree, name)
  return Diagnostic.raise_at(
    tree.location,
    "unknown op '%s'%s",
    name,
    Diagnostic.format_suggestion(name, ops:list_public_names())
  )
end

---Rejects calls to unknown ops in the ops that a spec defines, including those that no kernel uses.
---@param ops OpTable
function Evaluator.check_calls(ops)
  for _, name in ipairs(ops.names) do
    local op = assert(ops:find(name))
    local local_names =
      List.concat({ "fill", "skip" }, List.pluck(op.attributes, "name"), List.sorted_keys(op.definitions))
    for _, tree in ipairs(Syntax.list_block_nodes(op.block or {})) do
      if
        tree.kind == "call"
        and not (ops:find(tree.name) or Builtins.general[tree.name] or List.index_of(local_names, tree.name))
      then
        raise_unknown_op(ops, tree, tree.name)
      end
    end
  end
end

local function call_op(scope, tree, name, positional, keywords)
  local graph = scope.graph
  local op = graph.ops:find(name, scope.op)
  if op then
    return Diagnostic.call_with_location(tree.location, graph.call_op, graph, op, positional, keywords, scope.op)
  elseif scope.op and scope.op.name == name then
    return scope.op.builtin and { apply_primitive(graph, (name:gsub("^_", "")), positional) }
      or Diagnostic.raise_at(tree.location, "the op '%s' calls itself", name)
  end
  return raise_unknown_op(graph.ops, tree, name)
end

local function call_function(scope, tree, callback, positional, keywords)
  local expected_count = debug.getinfo(callback, "u").nparams - 1
  if #positional ~= expected_count or #keywords > 0 then
    Diagnostic.raise_at(
      tree.location,
      "%s takes %d argument%s, without names",
      tree.name,
      expected_count,
      expected_count == 1 and "" or "s"
    )
  end
  return { Diagnostic.call_with_location(tree.location, callback, scope.graph, table.unpack(positional)) }
end

-- `fill(x[...], value)` and `skip(x[...])` define the behavior of an out-of-range index.
local function evaluate_guarded_load(scope, tree)
  local load = tree.items[1] and tree.items[1].kind == "subscript" and evaluate(scope, tree.items[1])
  if not Expr.is_expr(load) or #tree.items ~= (tree.name == "fill" and 2 or 1) then
    Diagnostic.raise_at(tree.location, "expected fill(x[...], value) or skip(x[...])")
  end
  local in_bounds_conditions = {}
  for axis, index in ipairs(load.sizes) do
    List.extend(in_bounds_conditions, { index, load.tensor.shape[axis] - 1 - index })
  end
  if tree.name == "skip" then
    List.extend(scope.skipped, in_bounds_conditions)
    return load
  end
  return Diagnostic.call_with_location(tree.location, function()
    return Expr.guard(in_bounds_conditions, load, Value.to_scalar(evaluate(scope, tree.items[2])))
  end)
end

local evaluate_call

---Returns all results of an expression; a call can have several.
---@param scope Scope
---@param tree Syntax
---@return any[]
function Evaluator.evaluate_results(scope, tree)
  if tree.kind ~= "call" then
    return { evaluate(scope, tree) }
  end
  local results = evaluate_call(scope, tree)
  if scope.graph.observe then
    scope.graph.observe(scope, tree, results[1])
  end
  return results
end

---@param scope Scope
---@param tree Syntax
---@return any[]
function evaluate_call(scope, tree)
  if scope.skipped and (tree.name == "fill" or tree.name == "skip") then
    return { evaluate_guarded_load(scope, tree) }
  end
  local name, positional, keywords = tree.name, Evaluator.evaluate_arguments(scope, tree.items)
  local builtin = Builtins.general[name] or (List.all(positional, Value.is_static) and Builtins.static[name])
  if not scope.op and scope.graph.models[name] then
    return Diagnostic.call_with_location(tree.location, scope.graph.models[name], positional, keywords)
  elseif type(scope:get(name)) == "string" then
    name = scope:get(name)
  elseif builtin and not (Builtins.general[name] and scope.graph.ops:find(name, scope.op)) then
    return call_function(scope, tree, builtin, positional, keywords)
  end
  return call_op(scope, tree, name, positional, keywords)
end

function rules.call(scope, tree)
  return Evaluator.evaluate_results(scope, tree)[1]
end

function rules.literal(_, tree)
  return tree.value
end

function rules.name(scope, tree)
  local value = scope:get(tree.name)
  if value == nil then
    value = CONSTANTS[tree.name]
  end
  if value == nil then
    Diagnostic.raise_at(
      tree.location,
      "unknown name '%s'%s",
      tree.name,
      Diagnostic.format_suggestion(tree.name, scope:names())
    )
  end
  return value
end

function rules.list(scope, tree)
  return Value.create_list(Evaluator.evaluate_items(scope, tree.items))
end

function rules.slice(_, tree)
  Diagnostic.raise_at(tree.location, "a range with ':' can only be taken of a list")
end

local function apply_operator(scope, tree, operands, callback)
  local recorder = scope.graph.ops.recorder
  if recorder and recorder.records_calls_in(scope.op) then
    return Diagnostic.call_with_location(
      tree.location,
      recorder.operator,
      scope.graph,
      tree.operator or "if",
      operands,
      callback
    )
  end
  return Diagnostic.call_with_location(tree.location, callback, operands)
end

function rules.unary(scope, tree)
  return apply_operator(scope, tree, { (evaluate(scope, tree.operands[1])) }, function(operands)
    return Operators.apply_unary(scope.graph, tree.operator, operands[1])
  end)
end

function rules.binary(scope, tree)
  local operator, a = tree.operator, evaluate(scope, tree.operands[1])
  if (operator == "and" and a == false) or (operator == "or" and a == true) then
    return a
  end
  local b = evaluate(scope, tree.operands[2])
  if Operators.is_builtin_binary(operator, a, b) then
    return apply_operator(scope, tree, { a, b }, function(operands)
      return Operators.apply_binary(scope.graph, operator, operands[1], operands[2])
    end)
  end
  return operator == "^" and Operators.evaluate_static_power(a, b) or call_op(scope, tree, operator, { a, b }, {})[1]
end

function rules.conditional(scope, tree)
  local condition = evaluate(scope, tree.operands[1])
  if type(condition) == "boolean" or type(condition) == "number" then
    return evaluate(scope, tree.operands[Value.to_boolean(condition) and 2 or 3])
  end
  local operand_values = { condition, evaluate(scope, tree.operands[2]), evaluate(scope, tree.operands[3]) }
  return apply_operator(scope, tree, operand_values, function(operands)
    return Operators.apply_conditional(scope.graph, operands)
  end)
end

local function get_list_item(list, value)
  local item_index = Value.expect_integer(value)
  item_index = item_index < 0 and item_index + #list or item_index
  if item_index < 0 or item_index >= #list then
    Diagnostic.raise("%s has no item %s", Value.format(list), Value.format(value))
  end
  return list[item_index + 1]
end

local function index_list(scope, list, item)
  if item.kind ~= "slice" then
    return Value.map_elementwise(function(item_index)
      return get_list_item(list, item_index)
    end, evaluate(scope, item))
  end
  local bounds = List.map(item.operands, function(operand, bound_index)
    local value = evaluate(scope, operand)
    local bound = value == Value.NONE and (bound_index - 1) * #list or Value.expect_integer(value)
    return math.max(0, math.min(#list, bound < 0 and bound + #list or bound))
  end)
  return Value.create_list(List.slice(list, bounds[1] + 1, bounds[2]))
end

---Permutes the indices of a formula into the order of the tensor's axes.
---@param name string
---@param shape Size[]
---@param axis_map AxisMap
---@param values any[]
---@return Size[]
function Evaluator.build_index(name, shape, axis_map, values)
  if #values ~= #shape then
    Diagnostic.raise(
      "'%s' has the shape %s, but is given %d indices",
      name,
      Value.format(Value.create_list(shape)),
      #values
    )
  end
  local index = {}
  for item_index, value in ipairs(values) do
    index[axis_map.axes[item_index]] = Operators.to_index(value)
  end
  return index
end

-- Outside a formula, a subscript indexes the leading axes and keeps the remaining axes.
local function slice_leading_axes(graph, tensor, values)
  if #values > #tensor.shape then
    Diagnostic.raise("'%s' is %s, but is given %d indices", tensor.name, Graph.describe(tensor), #values)
  end
  local leading_indices = List.map(values, function(value, axis)
    local index = Operators.to_index(value)
    return Size.is_refutable(index) and index + tensor.shape[axis] or index
  end)
  local slice = graph:map(tensor.name, List.slice(tensor.shape, #values + 1), function(index)
    return Expr.load(tensor, List.concat(leading_indices, index))
  end)
  return BoundsChecks.attach(graph, slice)
end

function rules.subscript(scope, tree)
  local name = tree.base.name
  -- An index variable may shadow a tensor, as in `x[b, d] + b[d]`.
  local shadowed = scope.skipped and tree.base.kind == "name" and scope.parent:get(name)
  local base = Graph.is_tensor(shadowed) and shadowed or evaluate(scope, tree.base)
  return Diagnostic.call_with_location(tree.location, function()
    if Value.is_list(base) and #tree.items == 1 then
      return index_list(scope, base, tree.items[1])
    elseif not Graph.is_tensor(base) then
      local hint = Expr.is_expr(base) and "; to use indices, declare the shapes of the op's inputs" or ""
      Diagnostic.raise("only a tensor or a list can be indexed%s", hint)
    end
    local values = Evaluator.evaluate_items(scope, tree.items, true)
    if not scope.skipped then
      return slice_leading_axes(scope.graph, base, values)
    end
    return Expr.load(base, Evaluator.build_index(name or base.name, base.shape, scope:form(name, base), values))
  end)
end

return Evaluator
