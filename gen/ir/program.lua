-- Collects the tensors that a kernel's passes depend on into one list of copies, which later stages may modify.
local DType = require("gen.ir.dtype")
local Expr = require("gen.ir.expr")
local Graph = require("gen.ir.graph")
local List = require("gen.support.list")
local LoopNest = require("gen.ir.loop_nest")
local Scan = require("gen.ir.scan")
local Size = require("gen.ir.size")
local Walk = require("gen.ir.walk")

local Program = {}

---When a statement executes. Scopes are interned, so `==` compares them.
---@class ExecutionScope
---@field pass "prepare"|"forward"|"backward"
---@field needs KernelArgument[] In `backward`: it runs if any of these gradients is requested, or always if empty.
---@field loop Scan? It runs in each iteration of this scan.
---@field is_optional boolean? Whether it is in a row tile that also runs for other gradients.
---@field outside ExecutionScope The same scope without `loop`.

local COPIED_FIELDS =
  { "name", "type", "shape", "origin", "argument", "status", "is_materialized", "is_recomputed", "loop", "role" }

-- A step required by more gradients runs unconditionally; otherwise the conditions would be quadratic in graph size.
local MAX_REQUIRED_BY = 64

Program.PREPARE = { pass = "prepare", needs = {} }
Program.PREPARE.outside = Program.PREPARE

---@param tensor Tensor
---@return Tensor[]
function Program.list_dependencies(tensor)
  return List.concat(Graph.list_operands(tensor), tensor.after, { tensor.update_target })
end

---@param statement Statement Must be rectangular.
---@param shape Size[]
---@param counters table<string, Polynomial> Canonical loop variables, shared by all the keys that are compared.
---@return string key Equal for statements that differ only in their loop variables.
function Program.compute_statement_key(statement, shape, counters)
  local atoms, key_parts = {}, { statement.reducer or "map", #statement.parallel_axes }
  for axis, variable in ipairs(List.concat(statement.parallel_axes, statement.reduction_axes)) do
    local name = axis .. " " .. Size.get_key(variable.extent)
    counters[name] = counters[name] or Size.counter("i", variable.extent)
    atoms[variable], key_parts[#key_parts + 1] = counters[name], name
  end
  local rewrite, rewrite_size = Walk.create_rewriter({ atoms = atoms })
  local sizes = List.map(List.concat(shape, List.map(statement.index, rewrite_size)), Size.get_key)
  return table.concat(List.concat(key_parts, sizes, { rewrite(statement.body).id }), ",")
end

-- Common subexpression elimination: scalars and reductions with equal keys are computed once. Examples are an
-- optimizer's per-parameter rates, and a sum that two declared derivatives use.
---@param original Tensor
---@param statement Statement
---@param counters table<string, Polynomial>
---@return any
local function get_deduplication_key(original, statement, counters)
  if
    original.is_materialized
    or original.loop
    or statement.sequential_kind
    or not LoopNest.is_rectangular(statement)
  then
    return original
  elseif not statement.reducer then
    return #original.shape == 0 and statement.body or original
  end
  return not (original.status or original.update_target or original.argument)
      and Program.compute_statement_key(statement, original.shape, counters)
    or original
end

-- The copies omit the nodes and fields that only differentiation uses.
local function copy_graph(writes)
  local copies, tensors = {}, {}
  local rewrite, rewrite_size
  rewrite, rewrite_size = Walk.create_rewriter({
    before = function(subexpr)
      return (subexpr.op == "call" or subexpr.op == "stop_gradient") and rewrite(subexpr.args[1]) or nil
    end,
    after = function(subexpr)
      return subexpr.op == "load" and Expr.load(copies[subexpr.tensor], subexpr.sizes) or nil
    end,
  })
  local originals, copy_by_key, counters = Graph.collect_ancestors(writes, Program.list_dependencies), {}, {}
  for _, original in ipairs(originals) do
    local statement = original.statement and Graph.rewrite_statement(original.statement, rewrite, rewrite_size)
    local key = statement and get_deduplication_key(original, statement, counters) or original
    if not copy_by_key[key] then
      copy_by_key[key] = Graph.create_tensor({
        statement = statement,
        update_target = original.update_target and copies[original.update_target],
      })
      for _, field in ipairs(COPIED_FIELDS) do
        copy_by_key[key][field] = original[field]
      end
      tensors[#tensors + 1] = copy_by_key[key]
    end
    copies[original] = copy_by_key[key]
  end
  local function get_copy(original)
    return copies[original]
  end
  for _, original in ipairs(originals) do
    copies[original].after = List.concat(copies[original].after, List.map(original.after, get_copy))
  end
  return tensors, get_copy
end

---@param statement Statement
---@return boolean
local function is_static(statement)
  local sizes = List.pluck(List.concat(statement.parallel_axes, statement.reduction_axes), "extent")
  for _, subexpr in ipairs(Walk.list_subexprs({ statement.body })) do
    List.extend(sizes, subexpr.sizes)
  end
  return List.all(sizes, function(size)
    return #Size.find_atoms(size, "symbol") == 0
  end)
end

-- Returns the set of tensors that depend on consts and otherwise only on literals, plus the literal tensors that they
-- read. Other literal tensors stay in the scope of their readers, where they need no memory.
local function find_prepared_tensors(tensors, enclosing_scan)
  local dependency, roots = {}, {} ---@type table<Tensor, "const"|"literal">, Tensor[]
  for _, tensor in ipairs(tensors) do
    local sources = Graph.list_operands(tensor)
    local kinds = List.filter_map(sources, function(source)
      return dependency[source]
    end)
    if not tensor.statement then
      dependency[tensor] = tensor.argument and tensor.argument.role == "const" and "const" or nil
    elseif
      #kinds == #sources and not (enclosing_scan[tensor] or tensor.argument or tensor.loop or tensor.update_target)
    then
      dependency[tensor] = is_static(tensor.statement) and (List.index_of(kinds, "const") and "const" or "literal")
        or nil
    end
    roots[#roots + 1] = dependency[tensor] == "const" and tensor or nil
  end
  return List.to_set(Graph.collect_ancestors(roots, function(tensor)
    return List.filter(Program.list_dependencies(tensor), function(source)
      return dependency[source]
    end)
  end))
end

-- Maps each tensor outside the forward pass to the gradients that depend on it, at most MAX_REQUIRED_BY + 1.
local function map_required_by(backward, get_parents, in_forward)
  local required_by, pending_parents = {}, {}
  local function is_pending(tensor)
    return not in_forward[tensor] and #(required_by[tensor] or "") <= MAX_REQUIRED_BY
  end
  for _, write in ipairs(backward) do
    for _, tensor in
      ipairs(Graph.collect_ancestors({ write }, function(child)
        pending_parents[child] = List.filter(pending_parents[child] or get_parents(child), is_pending)
        return pending_parents[child]
      end))
    do
      required_by[tensor] = List.extend(required_by[tensor] or {}, { write.argument })
    end
  end
  return required_by
end

local function assign_execution_scopes(tensors, forward, backward)
  local enclosing_scan, members = Scan.assign_members(tensors, Graph.list_operands, {})
  local function get_parents(tensor)
    return List.concat(Program.list_dependencies(tensor), tensor.role == "end" and members[tensor.loop] or {})
  end
  local in_forward = List.to_set(Graph.collect_ancestors(forward, get_parents))
  local required_by_tensor, scopes = map_required_by(backward, get_parents, in_forward), {}
  local function intern_scope(pass, required_by, loop)
    local key = ("%s %s/%s"):format(pass, table.concat(List.pluck(required_by, "name"), ","), loop and loop.counter.id)
    if not scopes[key] then
      scopes[key] = { pass = pass, needs = required_by, loop = loop }
      scopes[key].outside = intern_scope(pass, required_by)
    end
    return scopes[key]
  end
  local is_prepared = find_prepared_tensors(tensors, enclosing_scan)
  for _, tensor in ipairs(tensors) do
    if is_prepared[tensor] then
      tensor.execution_scope = Program.PREPARE
    elseif tensor.statement or tensor.role then
      local required_by = not in_forward[tensor] and required_by_tensor[tensor] or {}
      tensor.execution_scope = intern_scope(
        #required_by > 0 and "backward" or "forward",
        #required_by <= MAX_REQUIRED_BY and required_by or {},
        enclosing_scan[tensor]
      )
    end
  end
end

---Removes the tensors that no write depends on.
---@param tensors Tensor[]
---@return Tensor[]
function Program.remove_dead_tensors(tensors)
  local live = List.to_set(Graph.collect_ancestors(
    List.filter(tensors, function(tensor)
      return tensor.statement and (tensor.argument or (tensor.update_target and not tensor.loop))
    end),
    Program.list_dependencies
  ))
  return List.filter(tensors, function(tensor)
    return live[tensor]
  end)
end

---@param tensors Tensor[]
---@return table<Tensor, Tensor[]>
function Program.map_readers(tensors)
  local readers = {}
  for _, tensor in ipairs(tensors) do
    readers[tensor] = {}
    for _, source in ipairs(Graph.list_operands(tensor)) do
      table.insert(readers[source], tensor)
    end
  end
  return readers
end

-- Caller memory is not overwritten until the last check has run, so checks that depend only on integers run first.
local function find_early_checks(tensors)
  local is_early = {}
  for _, tensor in ipairs(tensors) do
    is_early[tensor] = not (tensor.loop or tensor.update_target or DType.is_float(tensor.type))
      and not (tensor.execution_scope and tensor.execution_scope.loop)
      and List.all(Program.list_dependencies(tensor), function(source)
        return is_early[source]
      end)
  end
  return List.to_set(Graph.collect_ancestors(
    List.filter(tensors, function(tensor)
      return tensor.status and is_early[tensor]
    end),
    Program.list_dependencies
  ))
end

---@param forward Tensor[] The output writes of the forward pass.
---@param backward Tensor[] The gradient writes of the backward pass.
---@return Tensor[] tensors In execution order.
function Program.new(forward, backward)
  local tensors, get_copy = copy_graph(List.concat(forward, backward))
  assign_execution_scopes(tensors, List.map(forward, get_copy), List.map(backward, get_copy))
  local is_early_check = find_early_checks(tensors)
  -- Each output copy is ordered directly after its source, so that the two can be fused.
  return Program.remove_dead_tensors(List.sort_by(tensors, function(tensor)
    local source = tensor.argument and Graph.list_operands(tensor)[1]
    return is_early_check[tensor] and -1 / tensor.id
      or source and (source.role == "stack" and source.after[1] or source).id + 0.5
      or tensor.id
  end))
end

return Program
