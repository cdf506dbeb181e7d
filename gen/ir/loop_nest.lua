-- A loop nest: a group of statements with their indices lowered to addresses, and with loops that
-- together have a uniform stride coalesced.
local Expr = require("gen.ir.expr")
local List = require("gen.support.list")
local ScatterSolver = require("gen.ir.scatter_solver")
local Size = require("gen.ir.size")
local Storage = require("gen.ir.storage")
local Walk = require("gen.ir.walk")
local tablex = require("pl.tablex")

local LoopNest = {}

local MAX_SMALL_FILTER_TAPS, MAX_INTERPOLATED_ROWS = 9, 16

---@class Store
---@field tensor Tensor
---@field address Size
---@field value Expr
---@field overwrites boolean?

---@class LoopNest
---@field parallel_axes Polynomial[]
---@field reduction_axes Polynomial[]
---@field reducer Reducer?
---@field term Expr? The reduction operand.
---@field total Expr? The placeholder for the reduction result in `stores`.
---@field fast_path Expr? Replaces the reduction wherever its value is finite.
---@field within Size? With `fast_path`: the condition under which the stores execute.
---@field stores Store[]
---@field prefetches {tensor: Tensor, address: Size, prefetch_stride: integer?}[]? Issued per element, or per reduction iteration.
---@field sequential_kind SequentialKind? If set, `reduction_axes` has only the variables whose order matters.
---@field along Polynomial?
---@field count Size? The k of a top-k.
---@field padded_axes table[]? Set if it clears a halo: the axes of `Storage.list_axes` inside each iteration.
---@field whole LoopNest? Set in a row tile: the untiled nest.
---@field vector_axis Polynomial?
---@field isa VectorIsa?
---@field execution_scope ExecutionScope
---@field origins string[]
---@field status string?

---@param nest LoopNest
---@return Expr[]
function LoopNest.list_exprs(nest)
  return List.concat(
    { nest.term, nest.fast_path, nest.within and Expr.from(nest.within) },
    List.pluck(nest.stores, "value"),
    List.map(nest.stores, function(store)
      return Expr.load(store.tensor, { store.address })
    end)
  )
end

---@param nest LoopNest
---@param rewrite fun(expr: Expr): Expr
---@param rewrite_size fun(size: Size): Size
function LoopNest.rewrite(nest, rewrite, rewrite_size)
  nest.term = nest.term and rewrite(nest.term)
  nest.fast_path, nest.within = nest.fast_path and rewrite(nest.fast_path), nest.within and rewrite_size(nest.within)
  local function rewrite_access(access)
    local load = rewrite(Expr.load(access.tensor, { access.address }))
    return tablex.update(tablex.copy(access), { tensor = load.tensor, address = load.sizes[1] })
  end
  ---@cast nest ScheduledNest The schedule's references to operands must be rewritten too.
  nest.prefetches = nest.prefetches and List.map(nest.prefetches, rewrite_access)
  if nest.gemm then
    nest.gemm.matrices = List.map(nest.gemm.matrices, rewrite_access)
  end
  for _, gemm_dimension in ipairs(nest.sides or {}) do
    gemm_dimension.factor = rewrite(gemm_dimension.factor)
  end
  for _, store in ipairs(nest.stores) do
    store.address, store.value = rewrite_size(store.address), rewrite(store.value)
  end
end

---@param nest LoopNest
---@return LoopNest copy Its axes and stores can be modified without affecting `nest`.
function LoopNest.copy(nest)
  local copy = tablex.copy(nest)
  copy.parallel_axes, copy.reduction_axes, copy.stores =
    tablex.copy(nest.parallel_axes), tablex.copy(nest.reduction_axes), List.map(nest.stores, tablex.copy)
  return copy
end

---@param nest LoopNest
---@param replacement Expr Substituted for the reduction result.
function LoopNest.remove_reduction(nest, replacement)
  for _, store in ipairs(nest.stores) do
    store.value = Walk.replace(store.value, nest.total, replacement)
  end
  nest.reduction_axes, nest.reducer, nest.term, nest.total = {}, nil, nil, nil
end

---Restricts `variable` to `extent` values, starting at `first`.
---@param nest LoopNest
---@param variable Polynomial
---@param first Size
---@param extent Size
function LoopNest.restrict_loop(nest, variable, first, extent)
  local restricted = Size[variable == nest.vector_axis and "counter" or "index"](variable.name, extent)
  for _, axes_key in ipairs({ "parallel_axes", "reduction_axes" }) do
    nest[axes_key] = List.filter_map(nest[axes_key], function(other)
      return other ~= variable and other or restricted ~= 0 and restricted or nil
    end)
  end
  nest.vector_axis = variable == nest.vector_axis and restricted or nest.vector_axis --[[@as Polynomial]]
  LoopNest.rewrite(nest, Walk.create_rewriter({ atoms = { [variable] = first + restricted } }))
end

---Whether the nest reduces over the taps of a 2-D filter that fits in registers.
---@param nest LoopNest
---@return boolean
function LoopNest.has_small_filter(nest)
  return #nest.reduction_axes == 2
    and (Size.to_integer(nest.reduction_axes[1].extent * nest.reduction_axes[2].extent) or math.huge)
      <= MAX_SMALL_FILTER_TAPS
end

---Whether the nest applies a small filter per plane, so that only the loads of adjacent windows can be reused.
---@param nest LoopNest
---@return boolean
function LoopNest.is_depthwise_filter(nest)
  local loads = Walk.list_loads({ nest.term })
  local plane, filter = table.unpack(List.sort_by(loads, function(load)
    return load.uses[nest.vector_axis] and 0 or 1
  end))
  return #loads == 2
    and nest.term.op == "mul"
    and LoopNest.has_small_filter(nest)
    and List.all(nest.parallel_axes, function(variable)
      return plane.uses[variable] or not filter.uses[variable]
    end)
end

---Whether `address` is contiguous along the vector axis, from a data-dependent row offset.
---@param nest LoopNest
---@param address Size
---@return boolean
function LoopNest.is_row_gather(nest, address)
  return Size.get_stride(address, nest.vector_axis) == 1 and Size.find_atoms(address, "data")[1] ~= nil
end

---Whether each output row sums a few gathered rows of its own, as in resampling. GEMM tiles would have no reuse.
---@param nest LoopNest
---@return boolean
function LoopNest.is_row_interpolation(nest)
  local reduction_extent = Size.to_integer(Size.product(Size.get_max_extents(nest.reduction_axes))) or math.huge
  local row_gather = List.find(Walk.list_loads({ nest.term }), function(load)
    return LoopNest.is_row_gather(nest, load.sizes[1])
      and List.all(nest.parallel_axes, function(variable)
        return load.uses[variable]
      end)
  end)
  return row_gather ~= nil
    and nest.reducer == "sum"
    and nest.term.op ~= "guard"
    and 0 < reduction_extent
    and reduction_extent <= MAX_INTERPOLATED_ROWS
end

---Whether the nest is a sum with a load that is invariant along the vector axis, and so can be reused across lanes.
---@param nest LoopNest
---@return boolean
function LoopNest.is_contraction(nest)
  local loads = Walk.list_loads({ nest.term })
  return nest.reducer == "sum"
    and not (nest.fast_path or nest.sequential_kind)
    and List.index_of(nest.parallel_axes, nest.vector_axis) ~= nil
    and #loads > 1
    and not (LoopNest.is_depthwise_filter(nest) or LoopNest.is_row_interpolation(nest))
    and List.find(loads, function(load)
        return not load.uses[nest.vector_axis]
          and List.find(nest.reduction_axes, function(variable)
            return load.uses[variable]
          end)
      end)
      ~= nil
end

---@param nest LoopNest
---@return Expr[]
function LoopNest.list_loads(nest)
  local addresses = List.map(nest.sequential_kind and nest.stores or {}, function(store)
    return Expr.from(store.address)
  end)
  return Walk.list_loads(List.concat({ nest.term, nest.fast_path }, List.pluck(nest.stores, "value"), addresses))
end

---@param nest LoopNest|Statement
---@return boolean is_rectangular True if no extent depends on a loop variable.
function LoopNest.is_rectangular(nest)
  return not next(
    Size.get_variables(Size.product(List.pluck(List.concat(nest.parallel_axes, nest.reduction_axes), "extent")))
  )
end

---@param nest LoopNest|Statement
---@param variable Polynomial
---@return boolean is_bound True if the extent of another loop depends on `variable`.
function LoopNest.bounds_another_loop(nest, variable)
  return List.find(List.concat(nest.parallel_axes, nest.reduction_axes), function(other)
    return Size.get_variables(other.extent)[variable]
  end) ~= nil
end

---@param address Size
---@param variable Polynomial
---@return number stride The typical absolute stride of `address` along `variable`, for ordering loops.
function LoopNest.estimate_stride(address, variable)
  return math.abs(Size.estimate(Size.get_stride(address, variable) or (1 << 30)))
end

local function merge_loop_pair(nest, variables, sizes)
  for _, outer in ipairs(variables) do
    for _, inner in ipairs(variables) do
      local can_merge = outer ~= inner
        and not next(Size.get_variables(outer.extent * inner.extent))
        and not LoopNest.bounds_another_loop(nest, outer)
        and not LoopNest.bounds_another_loop(nest, inner)
        and List.all(sizes, function(size)
          local stride = Size.get_stride(size, inner)
          return stride
            and not next(Size.get_variables(stride))
            and Size.get_stride(size, outer) == stride * inner.extent
        end)
      if can_merge then
        local merged = Size.counter(inner.name, outer.extent * inner.extent)
        LoopNest.rewrite(nest, Walk.create_rewriter({ atoms = { [outer] = 0, [inner] = merged } }))
        nest.vector_axis = (nest.vector_axis == outer or nest.vector_axis == inner) and merged or nest.vector_axis
        variables[List.index_of(variables, inner)] = merged
        return table.remove(variables, List.index_of(variables, outer))
      end
    end
  end
end

---@param nest LoopNest
function LoopNest.coalesce(nest)
  repeat
    local sizes = {}
    for _, subexpr in ipairs(Walk.list_subexprs(LoopNest.list_exprs(nest))) do
      List.extend(sizes, subexpr.sizes)
    end
    List.extend(sizes, List.pluck(nest.prefetches or {}, "address"))
  until not (
      merge_loop_pair(nest, nest.parallel_axes, sizes)
      or (not nest.sequential_kind and merge_loop_pair(nest, nest.reduction_axes, sizes))
    )
end

local function needs_store(member, group, readers)
  return Storage.has_fixed_layout(Storage.get_owner(member))
    or member.status
    or List.find(readers[member], function(reader)
      return not group.atoms[reader]
    end)
end

local function lower_load(load)
  return Expr.load(Storage.get_owner(load.tensor), { Storage.get_address(load.tensor, load.sizes) })
end

---@param tensor Tensor
---@return LoopNest? initializer Stores the initial values of a scatter; nil if they are already in place.
function LoopNest.create_initializer(tensor)
  local initializer = tensor.statement.start
  if not initializer or tensor.overwrites then
    return nil
  end
  local value = Walk.create_load_rewriter(lower_load)(initializer.value)
  return {
    parallel_axes = List.filter(initializer.index, Size.is_variable),
    reduction_axes = {},
    execution_scope = tensor.execution_scope,
    origins = { tensor.origin },
    stores = {
      { tensor = Storage.get_owner(tensor), address = Storage.get_address(tensor, initializer.index), value = value },
    },
  }
end

---@param group Group
---@param readers table<Tensor, Tensor[]>
---@return LoopNest
function LoopNest.from_group(group, readers)
  local anchor = group.members[1]
  local statement = anchor.statement --[[@as Statement]]
  local nest = {
    parallel_axes = List.slice(statement.parallel_axes, 1),
    reduction_axes = List.slice(statement.reduction_axes, 1),
    reducer = statement.reducer,
    sequential_kind = statement.sequential_kind,
    along = statement.along,
    vector_axis = not statement.sequential_kind and anchor.vector_axis or nil,
    isa = anchor.isa,
    execution_scope = anchor.execution_scope,
    status = anchor.status,
    origins = List.unique(List.pluck(group.members, "origin")),
    stores = {},
  }
  if statement.sequential_kind then
    nest.parallel_axes, nest.reduction_axes = ScatterSolver.partition_variables(statement)
    nest.count = anchor.shape[#anchor.shape]
  end
  local values = {}
  for _, member in ipairs(group.members) do
    local rewrite, rewrite_size = Walk.create_rewriter({
      atoms = group.atoms[member],
      after = function(subexpr)
        return subexpr.op == "load" and (values[subexpr.tensor] or lower_load(subexpr)) or nil
      end,
    })
    values[member] = rewrite(member.statement.body)
    local fallback = member.statement.fallback
    if fallback then
      nest.fast_path, nest.within, nest.reducer = values[member], fallback.within, "sum"
      nest.reduction_axes, values[member] = List.slice(fallback.reduction_axes, 1), rewrite(fallback.body)
    end
    if fallback or member.statement.reducer then
      nest.term, nest.total = values[member], Expr.variable("total", member.type, {})
      values[member] = nest.total
    end
    if needs_store(member, group, readers) then
      table.insert(nest.stores, {
        tensor = Storage.get_owner(member),
        address = Storage.get_address(member, List.map(member.statement.index, rewrite_size)),
        value = values[member],
        overwrites = member.overwrites or member.update_target ~= nil,
      })
    end
  end
  return nest
end

return LoopNest
