-- Elaborates index notation: `y[n, m] += a[n, d] * b[m, d]` becomes a tensor and its defining statement.
local BoundsChecks = require("gen.frontend.elaborate.bounds_checks")
local Diagnostic = require("gen.support.diagnostic")
local Evaluator = require("gen.frontend.elaborate.evaluator")
local Expr = require("gen.ir.expr")
local Graph = require("gen.ir.graph")
local List = require("gen.support.list")
local Reducers = require("gen.ir.reducers")
local ScatterSolver = require("gen.ir.scatter_solver")
local Size = require("gen.ir.size")
local SizePrinter = require("gen.ir.size_printer")
local Syntax = require("gen.frontend.parse.syntax")
local Value = require("gen.frontend.elaborate.value")

local REDUCERS = { ["+="] = "sum", ["*="] = "product", ["max="] = "max", ["min="] = "min" }

---A subscript whose tensor has a known shape.
---@class TensorAccess
---@field name string
---@field shape Size[]
---@field form AxisMap
---@field items Syntax[]
---@field location SourceLocation?

local function is_unbound_index(scope, item)
  if item.kind ~= "name" then
    return false
  end
  -- `...` denotes sizes in a declared shape, but in a subscript it denotes the indices along those axes.
  if item.name == "..." then
    return scope.values[item.name] == nil
  end
  local value = scope:get(item.name)
  return value == nil or (Graph.is_tensor(value) and #value.shape > 0)
end

-- Returns the number of indices that each subscript item expands to, or nil if that cannot be determined yet.
local function get_index_counts(scope, access)
  local matches_declaration = #access.items == #access.form.groups
    and List.all(access.items, function(item, item_index)
      return item.spread or item.kind ~= "name" or access.form.groups[item_index] == 1
    end)
  if matches_declaration then
    return access.form.groups
  end
  local index_counts, remaining_count, unresolved_items = {}, #access.shape, {}
  for item_index, item in ipairs(access.items) do
    local value = item.kind == "name" and scope:get(item.name)
    index_counts[item_index] = Value.is_list(value) and #value or (item.spread and 0 or 1)
    remaining_count = remaining_count - index_counts[item_index]
    unresolved_items[#unresolved_items + 1] = item.spread and not Value.is_list(value) and item_index or nil
  end
  if #unresolved_items == 1 and remaining_count >= 0 then
    index_counts[unresolved_items[1]] = remaining_count
  elseif #unresolved_items > 0 or remaining_count ~= 0 then
    return nil
  end
  return index_counts
end

local function declare_index(state, name, extents)
  local function create_variable(extent, suffix)
    local index = Size.index((name == "..." and "i" or name) .. suffix, Size.max(Value.expect_size(extent), 0))
    state.variables[#state.variables + 1] = index ~= 0 and index or nil
    return index
  end
  state.extents[name] = extents
  state.scope.values[name] = not Value.is_list(extents) and create_variable(extents, "")
    or Value.create_list(List.map(extents, function(extent, item_index)
      return create_variable(extent, #extents > 1 and item_index - 1 or "")
    end))
end

-- A bare index variable takes its range from the axis that it indexes.
local function infer_ranges_from_access(state, access, index_counts)
  local first = 1
  for item_index, item in ipairs(access.items) do
    local sizes = List.map(List.slice(access.form.axes, first, first + index_counts[item_index] - 1), function(axis)
      return access.shape[axis]
    end)
    local previous_source = item.kind == "name" and state.sources[item.name]
    if is_unbound_index(state.scope, item) then
      declare_index(state, item.name, item.spread and Value.create_list(sizes) or sizes[1])
      state.sources[item.name] = access ~= state.target and { use = access, sizes = sizes } or nil
    elseif item.kind == "name" and not state.extents[item.name] and state.scope:get(item.name) == sizes[1] then
      Diagnostic.raise_at(
        item.location,
        "'%s' is the size of this axis, so it cannot index it; give the index another name",
        item.name
      )
    elseif previous_source and not state.scope.graph:unify_shapes(previous_source.sizes, sizes) then
      local message = "the index '%s' runs over axes that differ: '%s' has the shape %s and '%s' has %s"
      local shapes = { SizePrinter.format_shape(previous_source.use.shape), SizePrinter.format_shape(access.shape) }
      Diagnostic.raise_at(
        item.location,
        message,
        item.name,
        previous_source.use.name,
        shapes[1],
        access.name,
        shapes[2]
      )
    end
    first = first + index_counts[item_index]
  end
end

local function infer_ranges(state, tree)
  local accesses, scope = { state.target }, state.scope
  for _, node in ipairs(Syntax.list_nodes(tree)) do
    local name = node.kind == "subscript" and node.base.kind == "name" and node.base.name
    local tensor = scope.parent:get(name)
    if name and Graph.is_tensor(tensor) then
      accesses[#accesses + 1] = {
        name = name,
        shape = tensor.shape,
        form = scope:form(name, tensor),
        items = node.items,
        location = node.location,
      }
    end
  end
  while #accesses > 0 do
    local access = List.find(accesses, function(candidate)
      return get_index_counts(scope, candidate)
    end)
    if not access then
      local shape = SizePrinter.format_shape(accesses[1].shape)
      Diagnostic.raise_at(
        accesses[1].location,
        "'%s' has the shape %s, which its %d indices do not fit",
        accesses[1].name,
        shape,
        #accesses[1].items
      )
    end
    infer_ranges_from_access(state, access, get_index_counts(scope, access))
    accesses = List.without(accesses, access)
  end
  for _, item in ipairs(tree.items) do
    if is_unbound_index(scope, item) then
      Diagnostic.raise_at(
        item.location,
        "nothing gives the range of the index '%s'; declare the shape of '%s'",
        item.name,
        tree.name
      )
    end
  end
end

-- An undeclared result has one axis for each of its indices.
local function infer_result_shape(state, tree)
  local shape, groups = {}, {}
  for item_index, item in ipairs(tree.items) do
    local extents = item.kind == "name" and state.extents[item.name]
      or Diagnostic.raise_at(
        item.location,
        "declare the shape of '%s' under 'outputs' to compute its indices",
        tree.name
      )
    extents = Value.is_list(extents) and extents or { extents }
    groups[item_index] = #extents
    List.extend(shape, List.map(extents, Value.expect_size))
  end
  local axis_map = { axes = List.build(#shape, math.floor), groups = groups }
  return { shape = state.scope.graph:check_shape(tree.name, shape), form = axis_map }
end

local function check_first_definition(scope, tree)
  local reads_target = List.find(Syntax.list_nodes(tree.value), function(node)
    return node.kind == "name" and node.name == tree.name
  end)
  if REDUCERS[tree.operator] and Graph.is_tensor(scope:get(tree.name)) and not (reads_target or tree.base) then
    local message = "'%s' starts afresh, which would lose the value that '%s' has; give the result another name"
    Diagnostic.raise(message .. ", or end with 'onto %s'", tree.operator, tree.name, tree.name)
  end
end

---@param outer_scope Scope
---@param tree Syntax
---@return Tensor, AxisMap
local function define_index_statement(outer_scope, tree)
  check_first_definition(outer_scope, tree)
  local scope, graph = outer_scope:create_child(), outer_scope.graph
  local base = tree.base and Value.expect_tensor(Evaluator.evaluate(outer_scope, tree.base))
  local declared = outer_scope.results[tree.name] and outer_scope.results[tree.name]()
    or base and { shape = base.shape, type = base.type, form = outer_scope:form(tree.base.name, base) }
  if base and Graph.describe(base) ~= Graph.describe(declared) then
    Diagnostic.raise("'%s' is %s, but starts from %s", tree.name, Graph.describe(declared), Graph.describe(base))
  end
  local state = { scope = scope, variables = {}, extents = {}, sources = {} }
  state.target = declared
    and { name = tree.name, shape = declared.shape, form = declared.form, items = tree.items, location = tree.location }
  for _, range in ipairs(tree.ranges or {}) do
    Diagnostic.call_with_location(
      range.location,
      declare_index,
      state,
      range.name,
      Evaluator.evaluate(outer_scope, range.value)
    )
  end
  infer_ranges(state, tree)
  scope.skipped = {}
  local result = declared or infer_result_shape(state, tree)
  local index =
    Evaluator.build_index(tree.name, result.shape, result.form, Evaluator.evaluate_items(scope, tree.items, true))
  local body = Value.to_scalar(Evaluator.evaluate(scope, tree.value))
  body = result.type and Expr.cast(body, result.type) or graph:resolve_weak_type(body)
  local reducer = REDUCERS[tree.operator] or base and "last" or "sum"
  if body.type == "bool" and REDUCERS[tree.operator] and reducer == "sum" then
    body = Expr.cast(body, "i64")
  end
  if #scope.skipped > 0 then
    body = Expr.guard(scope.skipped, body, Reducers.get_identity(reducer, body.type))
  end
  local statement = ScatterSolver.solve({
    shape = result.shape,
    index = index,
    variables = state.variables,
    reducer = reducer,
    body = body,
    get_initial_value = base and function(element_index)
      return Expr.load(base, element_index)
    end,
  })
  if tree.operator == "=" and not base and #statement.reduction_axes > 0 then
    local message = "'=' would give an element of '%s' several values, one for each '%s'; use +=, *=, max= or min="
    Diagnostic.raise(message, tree.name, statement.reduction_axes[#statement.reduction_axes].name)
  end
  return BoundsChecks.attach(graph, graph:define(tree.name, result.shape, statement)), result.form
end

return define_index_statement
