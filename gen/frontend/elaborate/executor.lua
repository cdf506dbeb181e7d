-- Executes a block of statements, building tensors or, for scalar operands, expressions.
local Diagnostic = require("gen.support.diagnostic")
local Evaluator = require("gen.frontend.elaborate.evaluator")
local Graph = require("gen.ir.graph")
local List = require("gen.support.list")
local NodeLimit = require("gen.frontend.elaborate.node_limit")
local Scan = require("gen.ir.scan")
local Size = require("gen.ir.size")
local Syntax = require("gen.frontend.parse.syntax")
local Value = require("gen.frontend.elaborate.value")
local define_index_statement = require("gen.frontend.elaborate.index_statement")

local Executor = {}

---@type table<string, fun(scope: Scope, tree: Syntax)>
local rules = {}

local function run_statement(scope, tree)
  scope.graph:add_nodes(NodeLimit.count_nodes(scope, tree))
  rules[tree.kind](scope, tree)
end

local function run_block(scope, block)
  for _, tree in ipairs(block) do
    scope.graph.origin = not scope.op and tree.line or scope.graph.origin
    Diagnostic.call_with_location(tree.location, run_statement, scope, tree)
  end
end

---@param scope Scope
---@param block Syntax[]
function Executor.execute_block(scope, block)
  if not scope.op then
    -- Training elaborates a body twice, so reset the count to include its nodes only once.
    scope.graph.nodes = 0
    NodeLimit.check_block(scope, block)
  end
  run_block(scope, block)
end

---@param graph Graph
---@param value any A tensor, or a scalar to convert to a rank-0 tensor.
---@return Tensor
function Executor.to_tensor(graph, value)
  return Graph.is_tensor(value) and value or graph:map("value", {}, function()
    return Value.to_scalar(value)
  end)
end

-- In generated code a tensor has the name from its outermost assignment.
local function assign_variable(scope, name, value)
  if Graph.is_tensor(value) and value.statement and not value.named then
    value.name, value.named = scope.op and scope.op.name:gsub("^_", "") .. "_" .. name or name, not scope.op
  end
  scope.values[name] = value
end

function rules.assign(scope, tree)
  local results = Evaluator.evaluate_results(scope, tree.value)
  if #tree.targets > #results then
    Diagnostic.raise(
      "%d names are assigned, but the right side has %d result%s",
      #tree.targets,
      #results,
      #results == 1 and "" or "s"
    )
  end
  for index, target in ipairs(tree.targets) do
    if target.name ~= "_" then
      assign_variable(scope, target.name, results[index])
    end
  end
end

function rules.indexed(scope, tree)
  local tensor, axis_map = define_index_statement(scope, tree)
  assign_variable(scope, tree.name, tensor)
  scope.named_axis_maps[tree.name] = { tensor = tensor, form = axis_map }
end

rules["for"] = function(scope, tree)
  local first, last = table.unpack(List.map(Evaluator.evaluate_items(scope, tree.operands), Value.expect_integer))
  NodeLimit.check_loop(scope, tree, first, last)
  for step = first, last do
    scope.values[tree.name] = step
    run_block(scope, tree.block)
  end
end

rules["if"] = function(scope, tree)
  local condition = Value.to_boolean(Evaluator.evaluate(scope, tree.value))
  if type(condition) ~= "boolean" then
    Diagnostic.raise("'if' needs a condition that is known when the code is generated; use where()")
  end
  run_block(scope, condition and tree.block or tree.otherwise or {})
end

function rules.yield(scope, tree)
  if not scope.yields then
    Diagnostic.raise("'yield' can only stand inside a scan")
  end
  table.insert(scope.yields, { name = tree.name, value = Value.expect_tensor(Evaluator.evaluate(scope, tree.value)) })
end

-- Each range variable iterates over the slices of a tensor, or over the indices below a size.
local function evaluate_scan_ranges(scope, tree)
  local sources, length = {}, nil
  local values = List.map(tree.ranges, function(range)
    local value = Evaluator.evaluate(scope, range.value)
    local range_length = not Graph.is_tensor(value) and Size.max(Value.expect_size(value), 0) or value.shape[1]
    if not range_length or range_length ~= (length or range_length) then
      local first = Evaluator.evaluate(scope, tree.ranges[1].value)
      Diagnostic.raise(
        "a scan needs first axes of one length, but got %s and %s",
        Value.format(first),
        Value.format(value)
      )
    end
    length, sources[#sources + 1] = range_length, Graph.is_tensor(value) and value or nil
    return { name = range.name, slot = Graph.is_tensor(value) and #sources }
  end)
  return values, sources, assert(length)
end

-- The tensors that the block reassigns are carried from one iteration to the next.
function rules.scan(scope, tree)
  local outer_scope, yields = scope:create_snapshot(), {}
  local carry_names = List.filter(Syntax.list_assigned_names(tree.block), function(name)
    return Graph.is_tensor(scope:get(name))
  end)
  local graph, ranges, sources, length = scope.graph, evaluate_scan_ranges(scope, tree)
  local initial_random_op_count, is_training = graph.draws, graph.training
  local function run_body(carries, slices, step)
    local body_scope, saved_random_op_count, saved_training_mode =
      outer_scope:create_child(), graph.draws, graph.training
    for index, name in ipairs(carry_names) do
      body_scope.values[name] = carries[index]
    end
    for _, range in ipairs(ranges) do
      body_scope.values[range.name] = slices[range.slot] or step
    end
    yields = {}
    -- Differentiation re-executes the block, which must produce the same random numbers.
    body_scope.yields, graph.draws, graph.training = yields, initial_random_op_count, is_training
    run_block(body_scope, tree.block)
    graph.draws, graph.training = math.max(graph.draws, saved_random_op_count), saved_training_mode
    local next_carries = List.map(carry_names, function(name, index)
      local value = Executor.to_tensor(scope.graph, body_scope:get(name))
      if Value.format(value) ~= Value.format(carries[index]) then
        Diagnostic.raise("the scan changes '%s' from %s to %s", name, Value.format(carries[index]), Value.format(value))
      end
      return value
    end)
    return next_carries, List.pluck(yields, "value")
  end
  local initial_carries = List.map(carry_names, function(name)
    return scope:get(name)
  end)
  local loop = Scan.new(scope.graph, { length = length, sources = sources, starts = initial_carries, body = run_body })
  for index, name in ipairs(List.concat(carry_names, List.pluck(yields, "name"))) do
    assign_variable(scope, name, loop.finals[index] or loop.stacks[index - #carry_names])
  end
end

return Executor
