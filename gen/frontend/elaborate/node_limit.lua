-- Counts the nodes of a kernel, with loops unrolled and spec-defined ops expanded. Elaborating a node is slow, so a
-- dry run first evaluates only the numeric constants of a block, which rejects most oversized blocks early.
local Diagnostic = require("gen.support.diagnostic")
local Evaluator = require("gen.frontend.elaborate.evaluator")
local Graph = require("gen.ir.graph")
local Limits = require("gen.support.limits")
local List = require("gen.support.list")
local Scope = require("gen.frontend.elaborate.scope")
local Syntax = require("gen.frontend.parse.syntax")

local NodeLimit = {}

local UNKNOWN = {}
local OPERATIONS = List.to_set({ "call", "binary", "unary", "conditional", "subscript" })
local ARITHMETIC = List.to_set({ "literal", "name", "binary", "unary" })

local function create_syntax_cache(compute)
  return setmetatable({}, {
    __mode = "k",
    __index = function(cache, tree)
      cache[tree] = compute(Syntax.list_nodes(tree), tree)
      return cache[tree]
    end,
  })
end

local operations_by_tree = create_syntax_cache(function(nodes)
  local operations = List.filter(nodes, function(node)
    return OPERATIONS[node.kind]
  end)
  return {
    count = math.max(#operations, 1),
    calls = List.filter(operations, function(node)
      return node.kind == "call"
    end),
  }
end)

-- False unless the tree is arithmetic on numbers and names.
local operand_names_by_tree = create_syntax_cache(function(nodes)
  return List.all(nodes, function(node)
    return ARITHMETIC[node.kind] and node.operator ~= "@" and type(node.value) ~= "string"
  end) and List.pluck(nodes, "name")
end)

local assigned_names_by_statement = create_syntax_cache(function(_, statement)
  return List.concat(Syntax.list_assigned_names({ statement }), { statement.kind == "for" and statement.name or nil })
end)

local function evaluate_constant(scope, tree)
  local is_constant = operand_names_by_tree[tree]
    and List.all(operand_names_by_tree[tree], function(name)
      return type(scope:get(name)) == "number"
    end)
  if not is_constant then
    return UNKNOWN
  end
  local ok, value = pcall(Evaluator.evaluate, scope, tree)
  if ok then
    return value
  end
  return UNKNOWN
end

local count_block_nodes

local function count_call_nodes(state, scope, call)
  local graph = scope.graph
  local op = graph.ops:is_own(call.name) and graph.ops:find(call.name, scope.op)
  if not scope.op and graph.model_nodes[call.name] then
    state.count = Graph.check_node_count(state.count + graph.model_nodes[call.name], call.location)
  elseif op and op.block and not (op.builtin or state.open[op]) then
    local callee_scope, parameters = Scope.new(graph, op), List.concat(op.inputs, op.attributes)
    for _, attribute in ipairs(op.attributes) do
      callee_scope.values[attribute.name] = attribute.default and evaluate_constant(callee_scope, attribute.default)
    end
    for index, item in ipairs(call.items) do
      callee_scope.values[item.keyword or parameters[index] and parameters[index].name or ""] =
        evaluate_constant(scope, item)
    end
    local key, previous_count = op.name, state.count
    for _, parameter in ipairs(parameters) do
      key = ("%s %s"):format(key, callee_scope.values[parameter.name])
    end
    if not state.calls[key] then
      state.open[op] = true
      count_block_nodes(state, callee_scope, op.block)
      state.open[op], state.calls[key] = nil, state.count - previous_count
    end
    state.count = Graph.check_node_count(previous_count + state.calls[key], call.location)
  end
end

-- A loop with non-constant bounds is counted later, when the executor reaches it. If its body has no nested blocks
-- and calls no spec-defined ops, every iteration has the same node count as the first.
local function count_loop_nodes(state, scope, tree, first, last)
  if math.type(first) ~= "integer" or math.type(last) ~= "integer" then
    return false
  elseif last * 1.0 - first >= Limits.LOOP_ITERATIONS then
    Diagnostic.raise_at(tree.location, "a loop is unrolled, so it can run at most %d times", Limits.LOOP_ITERATIONS)
  end
  local has_uniform_iterations = not List.find(tree.block, function(statement)
    return statement.block
      or List.find(operations_by_tree[statement].calls, function(call)
        return scope.graph.ops:is_own(call.name)
      end)
  end)
  for step = first, last do
    local previous_count = state.count
    scope.values[tree.name] = step
    count_block_nodes(state, scope, tree.block)
    if has_uniform_iterations then
      state.count = Graph.check_node_count(state.count + (last - first) * (state.count - previous_count), tree.location)
      return false
    end
  end
  return true
end

local function count_statement_nodes(state, scope, tree)
  if tree.kind == "for" then
    return count_loop_nodes(
      state,
      scope,
      tree,
      evaluate_constant(scope, tree.operands[1]),
      evaluate_constant(scope, tree.operands[2])
    )
  elseif tree.kind == "scan" then
    count_block_nodes(state, Scope.new(scope.graph, scope.op), tree.block)
  elseif tree.kind == "if" then
    local condition = evaluate_constant(scope, tree.value)
    count_block_nodes(state, scope, condition == true and tree.block or condition == false and tree.otherwise or {})
    return type(condition) == "boolean"
  elseif tree.kind == "assign" and #tree.targets == 1 then
    scope.values[tree.targets[1].name] = evaluate_constant(scope, tree.value)
    return true
  end
  return false
end

function count_block_nodes(state, scope, block)
  for _, tree in ipairs(block) do
    state.count = Graph.check_node_count(state.count + NodeLimit.count_nodes(scope, tree), tree.location)
    for _, call in ipairs(operations_by_tree[tree].calls) do
      count_call_nodes(state, scope, call)
    end
    if not count_statement_nodes(state, scope, tree) then
      for _, name in ipairs(assigned_names_by_statement[tree]) do
        scope.values[name] = UNKNOWN
      end
    end
  end
end

---Rejects `block` if it is certain to exceed the node limit.
---@param scope Scope
---@param block Syntax[]
function NodeLimit.check_block(scope, block)
  count_block_nodes({ count = scope.graph.nodes, open = {}, calls = {} }, scope:create_child(), block)
end

---Rejects the loop `tree` if it is certain to exceed the node limit.
---@param scope Scope
---@param tree Syntax
---@param first integer
---@param last integer
function NodeLimit.check_loop(scope, tree, first, last)
  count_loop_nodes({ count = scope.graph.nodes, open = {}, calls = {} }, scope:create_child(), tree, first, last)
end

---@param scope Scope
---@param statement Syntax
---@return integer node_count Excludes the nested block. A built-in op counts as one node, regardless of its body.
function NodeLimit.count_nodes(scope, statement)
  return scope.op and scope.op.builtin and 0 or operations_by_tree[statement].count
end

return NodeLimit
