-- Serializes a statement as the loops and nodes that runtime/host/calls/statement.c interprets.
local Expr = require("gen.ir.expr")
local List = require("gen.support.list")
local Polynomial = require("gen.ir.polynomial")
local Primitives = require("gen.ir.primitives")
local Reducers = require("gen.ir.reducers")
local Size = require("gen.ir.size")
local Walk = require("gen.ir.walk")

-- The interpreter's block length, and its fixed cost per node evaluation, both in elements.
local BLOCK_LENGTH, NODE_OVERHEAD = 128, 4
local SIZE_OPS = { div = "floor_div", mod = "floor_mod", max = "larger", min = "smaller" }

local function format_number(value)
  return (math.type(value) == "float" and "%a" or "%d"):format(value)
end

-- The innermost loop runs in blocks. A node is reevaluated only when a loop variable that it uses changes.
local function choose_loop_order(statement, extent_of)
  local variables = List.concat(statement.parallel_axes, statement.reduction_axes)
  local subexprs = Walk.list_subexprs(List.concat({ statement.body }, List.map(statement.index, Expr.from)))
  local function estimate_cost(variable)
    local varying_count = 1
    for _, subexpr in ipairs(subexprs) do
      for _, size in ipairs(List.concat({ subexpr }, subexpr.sizes)) do
        varying_count = varying_count + (Size.get_variables(size)[variable] and 1 or 0)
      end
    end
    return varying_count + NODE_OVERHEAD * 3 * #subexprs / math.max(1, math.min(extent_of[variable], BLOCK_LENGTH))
  end
  local reversed = List.build(#variables, function(index)
    return variables[#variables + 1 - index]
  end)
  local innermost = statement.along
    or statement.reducer == "last" and reversed[1]
    or List.min_by(reversed, estimate_cost)
  return List.concat(List.without(variables, innermost), { innermost })
end

local function create_node_builder(run, variables, get_slot)
  local lines, node_cache, depth_of = {}, {}, {}
  for index, variable in ipairs(variables) do
    depth_of[variable] = index
  end
  local function add_node(op, type_name, literal, ...)
    local line = ("%s %s %s %d %s"):format(op, type_name, literal, select("#", ...), table.concat({ ... }, " "))
    if not node_cache[line] then
      node_cache[line], lines[#lines + 1] = #lines, line
    end
    return node_cache[line]
  end
  local function add_integer(value)
    return add_node("const", "i64", format_number(value))
  end
  local function get_loop_depth(term)
    local max_depth = 0
    for _, atom in ipairs(term.atoms) do
      for variable in pairs(atom.uses) do
        max_depth = math.max(max_depth, depth_of[variable] or 0)
      end
    end
    return max_depth
  end
  local add_size, add_expr
  local function add_conjunction(conditions)
    local conjunction
    for _, condition in ipairs(conditions) do
      local comparison = add_node("le", "bool", 0, add_integer(0), add_size(condition))
      conjunction = conjunction and add_node("both", "bool", 0, conjunction, comparison) or comparison
    end
    return conjunction or add_node("const", "bool", 1)
  end
  local function add_atom(atom)
    if atom.kind == "variable" then
      return depth_of[atom] and add_node("variable", "i64", depth_of[atom] - 1) or add_node("counter", "i64", 0)
    elseif atom.kind == "symbol" then
      return add_integer(run.symbols[atom])
    elseif atom.kind == "data" then
      return add_expr(atom.expr)
    end
    local operands = List.map(atom.operands, add_size)
    return atom.kind == "select"
        and add_node("select", "i64", 0, add_conjunction({ atom.operands[1] }), operands[2], operands[3])
      or add_node(SIZE_OPS[atom.kind], "i64", 0, table.unpack(operands))
  end
  function add_size(size)
    local sum = node_cache[size]
    for _, term in ipairs(sum and {} or List.sort_by(Polynomial.get_terms(size), get_loop_depth)) do
      local product = (term.factor ~= 1 or #term.atoms == 0) and add_integer(term.factor)
      for _, atom in ipairs(term.atoms) do
        product = product and add_node("mul", "i64", 0, product, add_atom(atom)) or add_atom(atom)
      end
      sum = sum and add_node("add", "i64", 0, sum, product) or product
    end
    node_cache[size] = sum or add_integer(0)
    return node_cache[size]
  end
  local function translate_expr(expr)
    local op, args = expr.op, List.map(expr.op == "call" and { expr.args[1] } or expr.args, add_expr)
    if op == "const" or op == "name" then
      return add_node("const", expr.type, format_number(expr.value or 0))
    elseif op == "index" then
      return add_size(expr.sizes[1])
    elseif op == "load" then
      return add_node(
        op,
        expr.type,
        get_slot(expr.tensor),
        add_size(Size.flatten_index(expr.sizes, run.shape_of(expr.tensor)))
      )
    elseif op == "call" or op == "stop_gradient" then
      return args[1]
    elseif op == "guard" then
      return add_node("select", expr.type, 0, add_conjunction(expr.sizes), args[1], args[2])
    elseif op == "shift_down" and expr.type ~= "i64" then
      args[1] = add_node("bitwise_and", "i64", 0, args[1], add_integer(0xffffffff))
    end
    return add_node((Primitives.by_name[op] or {}).approximates or op, expr.type, 0, table.unpack(args))
  end
  function add_expr(expr)
    node_cache[expr] = node_cache[expr] or translate_expr(expr)
    return node_cache[expr]
  end
  return { lines = lines, add_size = add_size, add_expr = add_expr, holds = add_conjunction }
end

---@param run ReplayRun
---@param statement Statement
---@param target Tensor
---@param get_slot fun(tensor: Tensor): integer
---@return string text
---@return integer operations
local function serialize_statement(run, statement, target, get_slot)
  local conditions, body, extent_of, iteration_count = {}, statement.body, {}, 1
  if statement.reducer == "last" then
    local identity = Reducers.get_identity("last", body.type)
    conditions, body = Walk.split_guard(body, identity)
    conditions = body == identity and { -1 } or conditions
  end
  -- An extent that depends on other loops or on data is replaced by its upper bound and a condition.
  for _, variable in ipairs(List.concat(statement.parallel_axes, statement.reduction_axes)) do
    local max_extent = assert(Size.get_bound(variable.extent, true))
    extent_of[variable] = math.max(run.size_of(max_extent), 0)
    conditions = List.concat(conditions, { max_extent ~= variable.extent and variable.extent - 1 - variable or nil })
    iteration_count = iteration_count * extent_of[variable]
  end
  local variables = choose_loop_order(statement, extent_of)
  local nodes = create_node_builder(run, variables, get_slot)
  local roots = {
    nodes.add_size(Size.flatten_index(statement.index, run.shape_of(target))),
    nodes.add_expr(body),
    nodes.holds(conditions),
  }
  local extents = List.map(variables, function(variable)
    return extent_of[variable]
  end)
  local text = ("%d %s %s %d %s %d\n  %s\n  %s"):format(
    get_slot(target),
    statement.reducer or "last",
    statement.along and statement.sequential_kind or "plain",
    math.max(#extents, 1),
    #extents > 0 and table.concat(extents, " ") or "1",
    #nodes.lines,
    table.concat(nodes.lines, "\n  "),
    table.concat(roots, " ")
  )
  return text, iteration_count * (Walk.estimate_cost({ body }) + (statement.reducer and 1 or 0))
end

return serialize_statement
