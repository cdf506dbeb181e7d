-- Tensors and the index statements that define them. Each tensor is defined once, and only from tensors with
-- lower ids, so id order is a topological order.
local Diagnostic = require("gen.support.diagnostic")
local Expr = require("gen.ir.expr")
local Limits = require("gen.support.limits")
local List = require("gen.support.list")
local Polynomial = require("gen.ir.polynomial")
local Reducers = require("gen.ir.reducers")
local Size = require("gen.ir.size")
local SizePrinter = require("gen.ir.size_printer")
local Walk = require("gen.ir.walk")

---`tensor[index] = reducer over (reduction_axes) of body`, for every value of the `parallel_axes` variables.
---@class Statement
---@field parallel_axes Polynomial[] `index` maps them to each element exactly once.
---@field reduction_axes Polynomial[]
---@field index Size[]
---@field body Expr
---@field reducer Reducer?
---@field sequential_kind SequentialKind? Set if all variables are in `reduction_axes` and iteration order matters.
---@field along Polynomial? The loop variable of a prefix sum or top-k.
---@field start {index: Size[], value: Expr}? The initial value of each element of a scatter.
---@field unsolved Scatter? The loops before scatter solving, which yield a simpler gradient.
---@field fallback {reduction_axes: Polynomial[], body: Expr, within: Size}? The sum for which `body` is a fast path.
---Elements exist only where the condition `within` holds.

---"scatter" accumulates each operand into the element at `index`. "running" is an inclusive prefix reduction.
---"ranking" is top-k: the last axis holds the indices of the operands, descending for `max` and ascending for `min`.
---@alias SequentialKind "scatter"|"running"|"ranking"

---@class Tensor
---@field operand integer? Its operand index, if it is an operand of a library kernel.
---@field is_scalar boolean? Whether that operand is constant along a row.
---@field is_number boolean? Whether it represents an attribute, and so has no gradient.
---@field id integer
---@field name string
---@field type TypeName
---@field shape Size[]
---@field statement Statement? Nil if the caller provides the tensor.
---@field after Tensor[] Ordering dependencies: tensors that must be computed first but are not read.
---@field origin string? The spec line that defines it.
---@field argument KernelArgument? The kernel argument that stores it.
---@field status string? Marks a run-time check: if its value is nonzero, the call returns this status.
---@field named boolean? Whether its name comes from the spec.
---@field is_materialized boolean? Whether it is never inlined into its readers.
---@field is_recomputed boolean? Whether it is always inlined into its readers.
---@field read (fun(): number[])? Returns its values, if they are available at generation time.
---@field update_target Tensor? The tensor that it overwrites.
---@field custom CustomGradient?
---@field library_call LibraryCall? The libopforge call that can compute it.
---@field derivative_order integer? Set on the result of `grad()` or `jacobian()`.
---@field monotonic_source {source: Tensor, map: fun(source: Tensor): Tensor}? It is `map(source)`; `map` is monotonic.
---@field loop Scan? The scan that it belongs to.
---@field role ("carry"|"stack"|"final"|"end")? Its role in that scan.
---The lowering passes set the remaining fields, in this order.
---@field execution_scope ExecutionScope? Nil for caller-provided tensors other than consts.
---@field vector_axis Polynomial? The variable that its statement is vectorised along.
---@field isa VectorIsa?
---@field inner integer? The axis that is contiguous in memory; defaults to the last.
---@field halo {before: Size, after: Size}[]? The zero padding of each axis in memory.
---@field gap integer? With a halo: the number of unused elements after each row of the contiguous axis.
---@field alias_base Tensor? The tensor whose memory it aliases.
---@field alias_offset Size[]? Its start index in `alias_base`, if it aliases only a slice.
---@field has_aliases boolean? Whether other tensors alias all of its memory.
---@field is_elided boolean? Whether it is a copy that aliasing has eliminated.
---@field overwrites boolean? Whether it is computed in place, over the old value of `alias_base`.

---@class Requirement
---@field condition Size
---@field message string

---@class Graph
---@field ops OpTable
---@field float TypeName The type that `f32` resolves to: `f64` for the reference target.
---@field requirements Requirement[] Constraints on the dynamic sizes.
---@field origin string?
---@field depth integer The nesting depth of op calls.
---@field calls table[] The kernel body's direct calls: ops, and an empty table for each operator.
---@field scan_step_index Size? Inside a scan, the current step index.
---@field training boolean? Whether the body is being bound for the `train_` entry points.
---@field depends_on_training_mode boolean? Whether an op has read `training`.
---@field draws integer The number of random streams in use.
---@field controls table<string, Tensor> The tensors for the argument members `seed` and `step`.
---@field models table<string, fun(positional: any[], keywords: Keyword[]): Tensor[]> Models that the body can call.
---@field model_nodes table<string, integer> The node count of each model.
---@field nodes integer The number of nodes bound so far.
---@field folded_weights Weight[] The weights whose values were constant-folded into the code.
---@field checks_sizes_at_run_time boolean? Whether symbolically different sizes unify, with a run-time equality check.
---@field assumed_not_one Size[] Dynamic sizes for which `is_one` was false.
---@field results_wanted integer? The output count of the ONNX node that is being imported.
---@field stop_gradient_operands Tensor[] The operands of `stop_gradient`.
---@field call_op fun(graph: Graph, op: Op, positional: any[], keywords: Keyword[], caller: Op?): any[]
---@field observe fun(scope: Scope, tree: Syntax, value: any)? Called with the value of each expression.
local Graph = {}
Graph.__index = Graph

local tensor_meta = {}
local tensor_count = 0

---@param ops OpTable
---@param float TypeName
---@return Graph
function Graph.new(ops, float)
  local graph =
    { ops = ops, float = float, requirements = {}, depth = 0, calls = {}, draws = 0, stop_gradient_operands = {} }
  graph.controls, graph.models, graph.model_nodes, graph.folded_weights, graph.nodes = {}, {}, {}, {}, 0
  graph.assumed_not_one = {}
  for _, name in ipairs({ "seed", "step" }) do
    local argument = { name = name, role = "control", type = "i64", shape = {} }
    graph.controls[name] = Graph.create_tensor({ name = name, type = "i64", shape = {}, argument = argument })
  end
  return setmetatable(graph, Graph)
end

---@param value any
---@return boolean
function Graph.is_tensor(value)
  return getmetatable(value) == tensor_meta
end

---@param fields table At least a name, a type and a shape.
---@return Tensor
function Graph.create_tensor(fields)
  tensor_count = tensor_count + 1
  fields.id, fields.after = tensor_count, fields.after or {}
  return setmetatable(fields, tensor_meta)
end

---Creates an auxiliary tensor for a rewrite of `owner`, in the same execution scope.
---@param owner Tensor
---@param suffix string Appended to the name of `owner`.
---@param fields table A statement, and any other fields that differ from `owner`.
---@return Tensor
function Graph.create_derived_tensor(owner, suffix, fields)
  fields.name, fields.type = fields.name or owner.name .. suffix, fields.statement.body.type
  for _, key in ipairs({ "shape", "origin", "execution_scope", "after" }) do
    fields[key] = fields[key] or owner[key]
  end
  return Graph.create_tensor(fields)
end

---@param tensor {type: TypeName, shape: Size[]}
---@return string
function Graph.describe(tensor)
  return tensor.type .. SizePrinter.format_shape(tensor.shape)
end

---@param shape Size[]
---@return Size[] index, Polynomial[] variables
function Graph.create_indices(shape)
  local index = List.map(shape, function(size, axis)
    return Size.index(string.char(("i"):byte() + (axis - 1) % 16), size)
  end)
  return index, List.filter(index, Size.is_variable)
end

---Creates a tensor with no statement, with the name, type and shape of `prototype`.
---@param prototype {name: string, type: TypeName, shape: Size[]}
---@return Tensor
function Graph.create_placeholder(prototype)
  return Graph.create_tensor({ name = prototype.name, type = prototype.type, shape = prototype.shape })
end

---@param statement Statement
---@return boolean
function Graph.has_identity_index(statement)
  return List.all(statement.index, function(index)
    return index == 0 or Size.is_variable(index)
  end)
end

---@param statement Statement
---@return boolean
function Graph.is_contraction(statement)
  return statement.reducer == "sum" and not statement.sequential_kind and statement.body.op == "mul"
end

---@param load Expr A load of a tensor whose statement has an identity index.
---@param expr Expr A subexpression of that statement.
---@return Expr substituted `expr` at the index of `load`.
function Graph.substitute_load_index(load, expr)
  local atoms = {}
  for axis, index in ipairs(load.tensor.statement.index) do
    atoms[index] = load.sizes[axis]
  end
  return Walk.substitute(expr, atoms)
end

---@param statement Statement
---@return Expr[]
function Graph.list_exprs(statement)
  local fallback = statement.fallback
  local index_exprs = statement.sequential_kind and List.map(statement.index, Expr.from) or {}
  return List.concat(
    { statement.body },
    index_exprs,
    { statement.start and statement.start.value },
    { fallback and fallback.body }
  )
end

---@param statement Statement
---@param rewrite fun(expr: Expr): Expr
---@param rewrite_size fun(size: Size): Size
---@return Statement
function Graph.rewrite_statement(statement, rewrite, rewrite_size)
  local fallback = statement.fallback
  return {
    fallback = fallback
      and { reduction_axes = fallback.reduction_axes, body = rewrite(fallback.body), within = fallback.within },
    parallel_axes = statement.parallel_axes,
    reduction_axes = statement.reduction_axes,
    reducer = statement.reducer,
    sequential_kind = statement.sequential_kind,
    along = statement.along,
    start = statement.start and { index = statement.start.index, value = rewrite(statement.start.value) },
    index = List.map(statement.index, rewrite_size),
    body = rewrite(statement.body),
  }
end

---@param statement Statement
---@return Expr[]
function Graph.list_loads(statement)
  return Walk.list_loads(Graph.list_exprs(statement))
end

---@param tensor Tensor
---@return Tensor[]
function Graph.list_operands(tensor)
  return tensor.statement and List.unique(List.pluck(Graph.list_loads(tensor.statement), "tensor")) or {}
end

---@param roots Tensor[]
---@param get_parents fun(tensor: Tensor): Tensor[]
---@return Tensor[] ancestors Includes `roots`; sorted by id.
function Graph.collect_ancestors(roots, get_parents)
  local ancestors, index = List.unique(roots), 0
  local seen = List.to_set(ancestors)
  while index < #ancestors do
    index = index + 1
    for _, parent in ipairs(get_parents(ancestors[index])) do
      if not seen[parent] then
        seen[parent], ancestors[#ancestors + 1] = true, parent
      end
    end
  end
  return List.sort_by(ancestors, function(tensor)
    return tensor.id
  end)
end

---@param type_name TypeName
---@return TypeName
function Graph:resolve(type_name)
  return type_name == "f32" and self.float or type_name
end

---@param node_count integer
---@param location SourceLocation?
---@return integer node_count Raises a diagnostic if it exceeds `Limits.NODES`.
function Graph.check_node_count(node_count, location)
  local message = "the kernel has more than %d nodes, the limit, once its loops and calls are written out"
  return node_count <= Limits.NODES and node_count or Diagnostic.raise_at(location, message, Limits.NODES)
end

---@param node_count integer
function Graph:add_nodes(node_count)
  self.nodes = self.nodes + node_count
  Graph.check_node_count(self.nodes)
end

---Raises `message` if `condition` is provably false, and records a run-time check unless it is provably true.
---@param condition Size
---@param message string
function Graph:require(condition, message)
  if Size.is_refutable(condition) then
    Diagnostic.raise("%s", message)
  elseif not Size.is_provable(condition) then
    self.requirements[#self.requirements + 1] = { condition = condition, message = message }
  end
end

---Whether `a` and `b` can be treated as equal. May record a run-time equality check.
---@param a Size
---@param b Size
---@return boolean
function Graph:unify_sizes(a, b)
  local equality = Size.min(a - b, b - a)
  if a ~= b and self.checks_sizes_at_run_time and not Size.is_refutable(equality) then
    self:require(
      equality,
      ("%s and %s must be equal"):format(SizePrinter.format_for_message(a), SizePrinter.format_for_message(b))
    )
    return true
  end
  return a == b
end

---@param a Size[]
---@param b Size[]
---@return boolean
function Graph:unify_shapes(a, b)
  return #a == #b and List.all(a, function(size, axis)
    return self:unify_sizes(size, b[axis])
  end)
end

---Validates a shape from a spec, and clamps its sizes at zero so that later proofs can assume they are non-negative.
---@param name string
---@param shape Size[]
---@return Size[]
function Graph:check_shape(name, shape)
  local text, element_count = SizePrinter.format_shape(shape), 1.0
  if #shape > Limits.RANK then
    text = #shape > 2 * Limits.RANK and ("of %d axes"):format(#shape) or text
    Diagnostic.raise("%s would have the shape %s, but the most axes is %d", name, text, Limits.RANK)
  end
  return List.map(shape, function(size)
    self:require(size, ("%s would have a negative size: %s"):format(name, text))
    element_count = element_count * math.max(Polynomial.get_largest_coefficient(size), 1)
    if element_count > Limits.ELEMENTS then
      Diagnostic.raise("%s would have the shape %s, but the most elements is 2^56", name, text)
    end
    return Size.max(size, 0)
  end)
end

---Casts a weakly typed value, such as a literal or a size expression, to a concrete type.
---@param value Operand
---@return Expr
function Graph:resolve_weak_type(value)
  local expr = Expr.from(value)
  return Expr.cast(expr, expr.weak and expr.type == "f64" and self.float or expr.type)
end

---@param name string
---@param shape Size[]
---@param statement Statement
---@return Tensor
function Graph:define(name, shape, statement)
  statement.body = self:resolve_weak_type(statement.body)
  if not statement.sequential_kind and List.index_of(List.pluck(statement.reduction_axes, "extent"), 0) then
    statement.body, statement.reduction_axes, statement.unsolved =
      Reducers.get_identity(statement.reducer, statement.body.type), {}, nil
  end
  if #statement.reduction_axes == 0 and not statement.sequential_kind then
    statement.reducer = nil
  end
  local type_name = statement.sequential_kind == "ranking" and "i64" or statement.body.type
  return Graph.create_tensor({
    name = name,
    type = type_name,
    shape = shape,
    statement = statement,
    origin = self.origin,
  })
end

---@param name string
---@param shape Size[]
---@param compute_element fun(index: Size[]): Operand
---@return Tensor
function Graph:map(name, shape, compute_element)
  local index, parallel_axes = Graph.create_indices(shape)
  return self:define(
    name,
    shape,
    { parallel_axes = parallel_axes, reduction_axes = {}, index = index, body = Expr.from(compute_element(index)) }
  )
end

---@param type_name TypeName
---@param items (number|Size)[]
---@param is_scalar boolean?
---@return Tensor
function Graph:define_from_list(type_name, items, is_scalar)
  local function select_element(item_index, first, last)
    local middle = (first + last) // 2
    return first >= last and Expr.cast(items[first] or 0, type_name)
      or Expr.guard(
        { middle - 1 - item_index },
        select_element(item_index, first, middle),
        select_element(item_index, middle + 1, last)
      )
  end
  return self:map("listed", { not is_scalar and #items or nil }, function(index)
    return select_element(index[1] or 0, 1, #items)
  end)
end

---@param source Tensor
---@param fields table? Set on the copy.
---@return Tensor
function Graph:copy(source, fields)
  local copy = self:map(source.name, source.shape, function(index)
    return Expr.load(source, index)
  end)
  for key, value in pairs(fields or {}) do
    copy[key] = value
  end
  return copy
end

---@param name string
---@param prototype {type: TypeName, shape: Size[]}
---@param value number
---@return Tensor
function Graph:define_filled(name, prototype, value)
  return self:map(name, prototype.shape, function()
    return Expr.const(prototype.type, value)
  end)
end

---Assigns `value` to `target` through a materialized copy, so that several targets can swap their values.
---@param target Tensor
---@param value Tensor
---@return fun(): Tensor write Call it after `define_update` has been called for every target.
function Graph:define_update(target, value)
  local staged = self:copy(value, { is_materialized = true })
  return function()
    return self:copy(staged, { update_target = target, is_materialized = true, name = target.name })
  end
end

return Graph
