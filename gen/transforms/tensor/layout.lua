-- Assigns each tensor the layout that its vector axis requires, and copies the operands that are contiguous along
-- another axis, or that need a halo but have a fixed layout.
local DType = require("gen.ir.dtype")
local Expr = require("gen.ir.expr")
local Graph = require("gen.ir.graph")
local Halo = require("gen.transforms.tensor.halo")
local List = require("gen.support.list")
local Program = require("gen.ir.program")
local Reducers = require("gen.ir.reducers")
local Size = require("gen.ir.size")
local Storage = require("gen.ir.storage")
local Targets = require("gen.target.registry")
local VectorAxis = require("gen.transforms.tensor.vector_axis")
local VectorIsa = require("gen.target.vector_isa")
local Walk = require("gen.ir.walk")

local CACHE_CONFLICT_STRIDE = 1024

local function choose_copy_scope(source, reader)
  local is_in_loop = source.role == "carry"
    or (source.execution_scope and source.execution_scope.loop and source.role ~= "stack")
  return source.execution_scope == Program.PREPARE and source.execution_scope
    or (is_in_loop and reader.execution_scope or reader.execution_scope.outside)
end

local function add_copy(state, reader, load, index, shape, contiguous_axis)
  local source, parallel_axes = load.tensor, List.filter(index, Size.is_variable)
  local copy = Graph.create_tensor({
    name = source.name .. "_copy",
    type = source.type,
    shape = shape,
    origin = reader.origin,
    inner = contiguous_axis,
    statement = { parallel_axes = parallel_axes, reduction_axes = {}, index = index, body = load },
    execution_scope = reader.execution_scope.loop
        and load.uses[reader.execution_scope.loop.counter]
        and reader.execution_scope
      or choose_copy_scope(source, reader),
  })
  copy.vector_axis = parallel_axes[List.index_of(parallel_axes, index[contiguous_axis]) or #parallel_axes] --[[@as Polynomial]]
  copy.isa = copy.vector_axis and VectorIsa.choose(state.target, { load }, copy.vector_axis)
  table.insert(state.tensors, copy)
  return copy
end

local function get_or_create_copy(state, source, contiguous_axis, reader)
  local execution_scope = choose_copy_scope(source, reader)
  state.copies[source] = state.copies[source] or {}
  local copy = List.find(state.copies[source], function(other)
    return other.inner == contiguous_axis
      and (
        other.execution_scope == execution_scope
        or (other.execution_scope.pass == "forward" and not other.execution_scope.loop)
      )
  end)
  if not copy then
    local index = Graph.create_indices(source.shape)
    copy = add_copy(state, reader, Expr.load(source, index), index, source.shape, contiguous_axis)
    table.insert(state.copies[source], copy)
  end
  return copy
end

local function copy_unflattened(state, reader, load, vector_axis)
  local variables = VectorAxis.list_used_variables(reader.statement, load)
  local copy =
    add_copy(state, reader, load, variables, List.pluck(variables, "extent"), List.index_of(variables, vector_axis))
  return Expr.load(copy, variables)
end

-- Packing also transposes a GEMM operand, and more efficiently, but does not support windows or guards.
local function is_transposed_by_packing(statement, choice, source)
  local loads = Graph.list_loads(statement)
  return statement.reducer == "sum"
    and not statement.sequential_kind
    and choice.inner
    and #loads == 2
    and loads[1].uses[choice.vector_axis] ~= loads[2].uses[choice.vector_axis]
    and List.all(Walk.list_subexprs({ statement.body }), function(subexpr)
      return subexpr.op ~= "guard"
        and (
          subexpr.tensor ~= source
          or List.all(subexpr.sizes, function(index)
            return #Size.find_atoms(index, "variable") <= 1
          end)
        )
    end)
end

-- Both factors are indexed by the vector axis, and it is not a sliding-window axis.
local function is_depthwise(statement, choice)
  return statement.reducer == "sum"
    and statement.body.op == "mul"
    and choice.inner
    and #choice.needs == 2
    and List.all(choice.needs, function(requirement)
      return requirement.axis and Size.is_variable(requirement.load.sizes[requirement.axis])
    end)
end

-- A tile reads many pixels at once, so their addresses must not all map to the same few cache sets.
local function pad_pixel_stride(tensor, axis)
  local bytes = (Size.to_integer(tensor.shape[axis]) or 1) * DType.info[tensor.type].bytes
  tensor.gap = bytes % CACHE_CONFLICT_STRIDE == 0 and Targets.CACHE_LINE // DType.info[tensor.type].bytes or nil
end

-- The direct-sum fallback of Winograd's algorithm reads the transposed filters that the transform already needs. Other
-- operands are not transposed, since keeping their copies live would slow down the fast path.
local function find_fallback_transposes(statement, vector_axis)
  local axes = {}
  for _, load in ipairs(Walk.list_loads({ statement.fallback and statement.fallback.body })) do
    local source, axis = assert(load.tensor), VectorAxis.find_vector_axis(load, vector_axis)
    local is_weight = source.execution_scope == Program.PREPARE or source.argument and source.argument.role == "param"
    axes[source] = is_weight and axis ~= Storage.get_contiguous_axis(source) and axis or nil
  end
  return axes
end

local function apply_layout(state, tensor, statement, halos, choice)
  local transposed_axes, should_unflatten, replacements =
    find_fallback_transposes(statement, choice.vector_axis), {}, {}
  for _, requirement in ipairs(choice.needs) do
    local source = requirement.load.tensor
    if requirement.prefers_copy and not requirement.axis then
      should_unflatten[requirement.load] = true
    elseif
      requirement.prefers_copy
      and requirement.axis ~= Storage.get_contiguous_axis(source)
      and not is_transposed_by_packing(statement, choice, source)
    then
      transposed_axes[source] = requirement.axis
    end
  end
  local is_channelwise = is_depthwise(statement, choice)
  -- For a depthwise filter, bounds checks cost less than a padded copy.
  local padded = List.filter(Graph.list_operands(tensor), function(source)
    return halos[source]
  end)
  if
    is_channelwise
    and #padded == 1
    and Storage.has_fixed_layout(padded[1])
    and not transposed_axes[padded[1]]
    and tensor.statement.body.op == "mul"
  then
    statement, halos = tensor.statement, {}
  end
  for _, source in ipairs(Graph.list_operands(tensor)) do
    local operand = source
    if transposed_axes[source] or (halos[source] and Storage.has_fixed_layout(source)) then
      operand =
        get_or_create_copy(state, source, transposed_axes[source] or Storage.get_contiguous_axis(source), tensor)
      replacements[source] = operand
    end
    for axis, halo in pairs(halos[source] or {}) do
      operand.halo = operand.halo or {}
      operand.halo[axis] = Halo.union(operand.halo[axis], halo)
      if is_channelwise then
        pad_pixel_stride(operand, Storage.get_contiguous_axis(operand))
      end
    end
  end
  tensor.statement = Graph.rewrite_statement(
    statement,
    Walk.create_load_rewriter(function(load)
      local source = replacements[load.tensor]
      return should_unflatten[load]
          and not source
          and not halos[load.tensor]
          and copy_unflattened(state, tensor, load, choice.vector_axis)
        or source and Expr.load(source, load.sizes)
    end)
  )
  tensor.vector_axis, tensor.isa = choice.vector_axis, choice.isa
  tensor.inner = not Storage.has_fixed_layout(tensor) and choice.inner or nil
  if statement.reducer and not statement.sequential_kind and choice.isa.lanes > 1 then
    local total = Expr.variable("total", tensor.type, { choice.vector_axis })
    tensor.isa =
      VectorIsa.choose(state.target, { Reducers.combine(statement.reducer, total, statement.body) }, choice.vector_axis)
  end
end

---@param tensors Tensor[]
---@param target Target
---@return Tensor[]
local function assign_layouts(tensors, target)
  local state, statements, halos = { target = target, tensors = {}, copies = {} }, {}, {}
  for _, tensor in ipairs(tensors) do
    local statement = tensor.statement
    if statement and not statement.along and #statement.parallel_axes + #statement.reduction_axes > 0 then
      statements[tensor] = setmetatable({}, { __index = statement })
      statements[tensor].body, halos[tensor] = Halo.remove_bounds_checks(statement)
    end
  end
  local choices = VectorAxis.choose(tensors, statements, target)
  for _, tensor in ipairs(tensors) do
    if choices[tensor] then
      apply_layout(state, tensor, statements[tensor], halos[tensor], choices[tensor])
    end
    table.insert(state.tensors, tensor)
  end
  return state.tensors
end

return assign_layouts
