-- Inlines elementwise tensors into their readers, where that duplicates little or no computation.
local Expr = require("gen.ir.expr")
local Graph = require("gen.ir.graph")
local List = require("gen.support.list")
local Program = require("gen.ir.program")
local Reducers = require("gen.ir.reducers")
local Size = require("gen.ir.size")
local Walk = require("gen.ir.walk")
local save_derivatives = require("gen.transforms.tensor.save_derivatives")

local MAX_UNROLLED_WINDOW = 9
-- Keeps a long chain of elementwise ops from becoming one expression of unbounded size.
local MAX_INLINED_SUBEXPRS = 120
local MAX_RECOMPUTE_COST, MIN_RECOMPUTE_ELEMENTS = 6, 4096

local function is_inlinable(tensor)
  return tensor.statement
    and not tensor.statement.reducer
    and not tensor.is_materialized
    and Graph.has_identity_index(tensor.statement)
end

local function is_view(tensor)
  local body = tensor.statement.body
  return (body.op == "load" or body.op == "const") and #Walk.list_subexprs({ body }) == 1
end

local function is_reshape(tensor)
  return is_view(tensor) and not Graph.has_identity_index(tensor.statement)
end

local function is_always_inlined(tensor)
  return tensor.is_recomputed or is_view(tensor)
end

local function estimate_iterations(variables)
  return Size.estimate(Size.product(List.pluck(variables, "extent")))
end

local function is_read_once(source, reader)
  local loads = List.filter(Graph.list_loads(reader.statement), function(load)
    return load.tensor == source
  end)
  local variables = List.concat(reader.statement.parallel_axes, reader.statement.reduction_axes)
  return #loads == 1
    and reader.statement.sequential_kind ~= "ranking"
    and estimate_iterations(variables) <= Size.estimate(Size.product(source.shape))
    and List.all(variables, function(variable)
      return loads[1].uses[variable]
    end)
end

-- Such a reader has no other dependency, so it will be fused into the loop nest of `tensor`.
local function depends_only_on(reader, tensor)
  return not reader.statement.reducer
    and reader.execution_scope == tensor.execution_scope
    and List.all(Graph.list_operands(reader), function(source)
      return source == tensor or source.argument or #source.shape == 0
    end)
end

-- Recomputing a few operations on an already materialised tensor in each reader is cheaper than storing another tensor.
local function should_recompute(tensor, readers)
  local statement, element_count = tensor.statement, Size.estimate(Size.product(tensor.shape))
  local full_size_loads = List.filter(Graph.list_loads(statement), function(load)
    return estimate_iterations(List.filter(statement.parallel_axes, function(variable)
      return load.uses[variable]
    end)) >= element_count
  end)
  local source = #full_size_loads == 1 and full_size_loads[1].tensor
  local argument = source and source.argument
  local is_read_only = argument and (argument.role == "input" or argument.role == "seed") and not argument.is_shared
  return source
    and element_count >= MIN_RECOMPUTE_ELEMENTS
    and (is_read_only or not argument and #readers[source] > 1)
    and not (source.role or tensor.execution_scope.loop or tensor.execution_scope == Program.PREPARE)
    and Walk.estimate_cost({ statement.body }, statement.parallel_axes[#statement.parallel_axes]) <= MAX_RECOMPUTE_COST
    and not List.index_of(List.pluck(Walk.list_subexprs({ statement.body }), "op"), "guard")
    and not List.all(readers[tensor], function(reader)
      return depends_only_on(reader, tensor)
    end)
    and List.all(readers[tensor], function(reader)
      return not (is_reshape(reader) or reader.execution_scope.loop) and is_read_once(tensor, reader)
    end)
end

local function inline_into(reader, selected)
  reader.statement = Graph.rewrite_statement(
    reader.statement,
    Walk.create_load_rewriter(function(load)
      if selected[load.tensor] then
        reader.after = List.unique(List.concat(reader.after, load.tensor.after))
        return Graph.substitute_load_index(load, load.tensor.statement.body)
      end
    end)
  )
end

local function inline_matching(tensors, should_inline, simplify_statement)
  for _, reader in ipairs(tensors) do
    if reader.statement then
      local selected = List.filter(Graph.list_operands(reader), function(source)
        return is_inlinable(source) and should_inline(source, reader)
      end)
      if #selected > 0 then
        inline_into(reader, List.to_set(selected))
      end
      simplify_statement(reader.statement)
    end
  end
  return Program.remove_dead_tensors(tensors)
end

local function simplify_invariant_reduction(statement)
  if (statement.reducer == "max" or statement.reducer == "min") and not statement.sequential_kind then
    statement.reduction_axes = List.filter(statement.reduction_axes, function(variable)
      return statement.body.uses[variable] or not Size.is_provable(variable.extent - 1)
    end)
    statement.reducer = #statement.reduction_axes > 0 and statement.reducer or nil
  elseif statement.reducer == "sum" and not statement.sequential_kind and statement.body.op == "const" then
    local count = Size.product(List.pluck(statement.reduction_axes, "extent"))
    statement.body, statement.reduction_axes, statement.reducer = statement.body * count, {}, nil
  end
end

-- An unrolled small window is elementwise, so it can share its loads with the statements that follow it.
local function unroll_small_window(statement)
  local tap_count = Size.to_integer(Size.product(List.pluck(statement.reduction_axes, "extent"))) or 0
  local is_small_window = statement.reducer
    and not statement.sequential_kind
    and tap_count > 0
    and tap_count <= MAX_UNROLLED_WINDOW
    and List.all(Walk.list_subexprs({ statement.body }), function(subexpr)
      return subexpr.op ~= "guard"
        and not List.find(subexpr.op == "load" and subexpr.sizes or {}, function(index)
          return List.index_of(statement.reduction_axes, index)
        end)
    end)
  if is_small_window then
    statement.body = Expr.cast(
      Reducers.combine_pairwise(
        statement.reducer,
        List.build(tap_count, function(tap)
          local substitutions, remaining = {}, tap - 1
          for axis_index = #statement.reduction_axes, 1, -1 do
            local variable = statement.reduction_axes[axis_index]
            substitutions[variable], remaining = remaining % variable.extent, remaining // variable.extent
          end
          return Walk.substitute(statement.body, substitutions)
        end)
      ),
      statement.body.type
    )
    statement.reduction_axes, statement.reducer = {}, nil
  end
end

---@param tensors Tensor[]
---@return Tensor[]
local function inline_tensors(tensors)
  tensors = save_derivatives(inline_matching(tensors, is_always_inlined, simplify_invariant_reduction))
  local readers = Program.map_readers(tensors)
  local is_recomputed = List.to_set(List.filter(tensors, function(tensor)
    return is_inlinable(tensor) and #readers[tensor] > 1 and should_recompute(tensor, readers)
  end))
  return inline_matching(tensors, function(source, reader)
    -- A reshape, or a copy to the caller's memory, remains a copy, so that the layout of its source is unconstrained.
    local must_keep_copy = reader.argument or is_reshape(reader)
    return is_recomputed[source]
      or #readers[source] == 1
        and not must_keep_copy
        and source.execution_scope == reader.execution_scope
        and is_read_once(source, reader)
        and #Walk.list_subexprs({ source.statement.body }) <= MAX_INLINED_SUBEXPRS
  end, unroll_small_window)
end

return inline_tensors
