-- Runs the passes of a softmax, a normalisation and similar ops on one row tile at a time, while it is in cache. A
-- tensor that only the fused nests access shrinks to the size of one row tile.
local DType = require("gen.ir.dtype")
local Expr = require("gen.ir.expr")
local Graph = require("gen.ir.graph")
local List = require("gen.support.list")
local LoopNest = require("gen.ir.loop_nest")
local Program = require("gen.ir.program")
local RowFusion = require("gen.transforms.loop.row_fusion")
local Size = require("gen.ir.size")
local Storage = require("gen.ir.storage")
local Walk = require("gen.ir.walk")
local tablex = require("pl.tablex")

local MIN_CONTIGUOUS_BYTES, MIN_REUSE_COUNT = 256, 14
local MAX_DIVISORS_TRIED, NEGLIGIBLE_RATIO = 4096, 16

local function is_large(bytes, target)
  return not Size.to_integer(bytes) or bytes > target.cache.l1 // 2
end

local function count_row_elements(group, tensor)
  return Storage.count_elements(tensor) // group.count
end

local function count_row_bytes(group, tensor)
  local use, row_element_count = group.uses[tensor], count_row_elements(group, tensor)
  local is_fully_accessed = use.is_own or Size.estimate(row_element_count) <= Size.estimate(use.reach)
  return (not use.stride and 0 or is_fully_accessed and row_element_count or use.reach) * DType.info[tensor.type].bytes
end

local function mark_private_tensors(group, user_counts)
  for tensor, use in pairs(group.uses) do
    use.is_own = use.written
      and use.stride
      and use.nests == user_counts[tensor]
      and not Storage.has_fixed_layout(tensor)
      and Storage.count_elements(tensor) % (use.stride * group.count) == 0
  end
end

-- A tile of columns would use only part of each cache line. That is negligible for a tensor much smaller than the
-- others.
local function splits_cache_lines(group, target)
  local largest_bytes = 0
  for _, tensor in ipairs(group.tensors) do
    largest_bytes = math.max(largest_bytes, Size.estimate(Storage.count_bytes(tensor)))
  end
  return List.find(group.tensors, function(tensor)
    local use, bytes = group.uses[tensor], Storage.count_bytes(tensor)
    local is_significant = is_large(bytes, target) and Size.estimate(bytes) * NEGLIGIBLE_RATIO > largest_bytes
    local contiguous_count = use.stride and is_significant and Size.estimate(use.stride)
    return contiguous_count
      and contiguous_count < Size.estimate(use.reach)
      and contiguous_count * DType.info[tensor.type].bytes < MIN_CONTIGUOUS_BYTES
  end)
end

local function estimate_saved_bytes(group)
  local saved = 0
  for _, tensor in ipairs(group.tensors) do
    saved = saved + Size.estimate(count_row_bytes(group, tensor) * group.count) * (group.uses[tensor].nests - 1)
  end
  return saved
end

local function find_nearest_divisor(number, start, direction)
  for candidate = start, start + direction * MAX_DIVISORS_TRIED, direction do
    if number % candidate == 0 then
      return candidate
    end
  end
  return direction > 0 and number or 1
end

---@return Size? tile_row_count Nil if tiling is not profitable.
---@return Size cache_budget_bytes
local function choose_tile_row_count(group, target)
  local has_contraction = List.find(group.nests, LoopNest.is_contraction)
  local cache_budget_bytes, bytes_per_row = (has_contraction and target.cache.l2 or target.cache.l1) // 2, 0
  for _, tensor in ipairs(group.tensors) do
    bytes_per_row = bytes_per_row + count_row_bytes(group, tensor)
  end
  local row_count, typical_row_bytes = Size.to_integer(group.count), math.max(Size.estimate(bytes_per_row), 1)
  -- Each row tile must reuse the shared GEMM operands MIN_REUSE_COUNT times, or twice that if they exceed twice L2.
  local min_reuse_count = group.shared_bytes > 2 * target.cache.l2 and 2 * MIN_REUSE_COUNT or MIN_REUSE_COUNT
  local evicted_bytes = group.shared_bytes > cache_budget_bytes and group.shared_bytes * 0.7 or 0
  local min_rows =
    math.max(math.ceil(math.max(min_reuse_count / math.max(group.sharers, 1), evicted_bytes / typical_row_bytes)), 1)
  if
    Size.is_provable(4 * cache_budget_bytes - bytes_per_row * group.count)
    or 4 * estimate_saved_bytes(group) < Size.estimate(bytes_per_row * group.count)
    or 2 * min_rows > Size.estimate(group.count)
  then
    return nil, cache_budget_bytes
  elseif not Size.to_integer(bytes_per_row) then
    return (has_contraction or 2 * typical_row_bytes > cache_budget_bytes) and min_rows or Size.max(
      cache_budget_bytes // bytes_per_row,
      1
    ),
      cache_budget_bytes
  end
  local max_rows = math.min(math.max(cache_budget_bytes // typical_row_bytes, min_rows), row_count or math.huge)
  if not row_count then
    return has_contraction and min_rows or max_rows, cache_budget_bytes
  end
  local divisor = find_nearest_divisor(row_count, max_rows, -1)
  if has_contraction then
    divisor = divisor >= min_rows and divisor or find_nearest_divisor(row_count, min_rows, 1)
    return divisor < row_count and divisor or max_rows, cache_budget_bytes
  end
  return 2 * divisor >= max_rows and divisor or max_rows, cache_budget_bytes
end

local function create_tile_buffer(tensor, group, tile_row_count, cache_budget_bytes, execution_scope)
  local row_element_count = count_row_elements(group, tensor)
  local elements = Size.to_integer(tile_row_count) and row_element_count * tile_row_count
    or Size.max(row_element_count, cache_budget_bytes // DType.info[tensor.type].bytes)
  return Graph.create_tensor({
    name = tensor.name,
    type = tensor.type,
    shape = { elements },
    execution_scope = execution_scope,
  })
end

local function tile_nest(nest, group, row_tile)
  local row, tiled = group.row_of[nest], LoopNest.copy(nest)
  local function get_tile_address(tensor, address)
    local stride = group.uses[tensor].stride
    local outer_index, row_offset = RowFusion.split_offset(address - stride * row, stride * group.count)
    return (outer_index * row_tile.tile_row_count + row - row_tile.first) * stride + row_offset
  end
  LoopNest.rewrite(
    tiled,
    Walk.create_load_rewriter(function(load)
      local tile_buffer = row_tile.tile_buffers[load.tensor]
      return tile_buffer and Expr.load(tile_buffer, { get_tile_address(load.tensor, load.sizes[1]) })
    end)
  )
  for _, store in ipairs(tiled.stores) do
    if row_tile.tile_buffers[store.tensor] then
      store.tensor, store.address = row_tile.tile_buffers[store.tensor], get_tile_address(store.tensor, store.address)
    end
  end
  LoopNest.restrict_loop(tiled, row, row_tile.first, row_tile.rows)
  tiled.execution_scope, tiled.whole = row_tile.execution_scopes[nest.execution_scope], nest.whole or nest
  return tiled
end

-- While a row tile computes in cache, its most expensive map prefetches the next tile's rows for the other passes.
local function prefetch_rows(nests, group, row_tile)
  local depthwise_nest = List.find(nests, function(nest)
    return nest.reducer == "sum"
      and List.index_of(nest.parallel_axes, nest.vector_axis)
      and LoopNest.is_depthwise_filter(nest)
  end)
  local costliest = depthwise_nest
    or List.min_by(nests, function(nest)
      return (nest.reducer or #nest.parallel_axes < 2 and row_tile.tile_row_count ~= 1) and 0
        or -Walk.estimate_cost(LoopNest.list_exprs(nest))
    end) --[[@as LoopNest]]
  local untiled_nest = group.nests[List.index_of(nests, costliest)]
  local stride = (depthwise_nest or not costliest.reducer) and group.uses[untiled_nest.stores[1].tensor].stride
  local is_dense = stride
    and stride == group.uses[untiled_nest.stores[1].tensor].reach
    and Storage.count_elements(untiled_nest.stores[1].tensor) == stride * group.count
  local base_address = is_dense
    and costliest.stores[1].address
      + (row_tile.tile_buffers[untiled_nest.stores[1].tensor] and row_tile.first * stride or 0)
  costliest.prefetches = base_address
      and List.filter_map(group.tensors, function(tensor)
        local use = group.uses[tensor]
        local has_same_layout = not use.is_own
          and RowFusion.may_exceed_cache(tensor)
          and use.stride == stride
          and use.reach == stride
        return has_same_layout and { tensor = tensor, address = base_address + row_tile.tile_row_count * stride } or nil
      end)
    or nil
end

local function count_users(nests, user_counts)
  for _, nest in ipairs(nests) do
    for _, tensor in ipairs(nest.stores and List.unique(List.pluck(RowFusion.list_accesses(nest), "tensor")) or {}) do
      user_counts[tensor] = (user_counts[tensor] or 0) + 1
    end
  end
  return user_counts
end

local function merge_scopes(scopes)
  local execution_scope = tablex.copy(scopes[1])
  local requirements = List.pluck(scopes, "needs")
  -- An execution scope with an empty `needs` list always runs.
  local is_optional = List.all(requirements, function(required_by)
    return #required_by > 0
  end)
  execution_scope.needs = is_optional and List.unique(List.concat(table.unpack(requirements))) or {}
  execution_scope.outside = execution_scope.loop and execution_scope.outside or execution_scope
  return execution_scope
end

local fuse_nests

local function tile_group(group, tile_row_count, cache_budget_bytes, state)
  local scopes = List.unique(List.pluck(group.nests, "execution_scope"))
  local outer_scope = #scopes == 1 and scopes[1] or merge_scopes(scopes)
  local loop = { counter = Size.counter("band", Size.ceil_div(group.count, tile_row_count)), is_row_tile = true }
  local row_tile =
    { tile_row_count = tile_row_count, first = tile_row_count * loop.counter, tile_buffers = {}, execution_scopes = {} }
  row_tile.execution_scope = { pass = outer_scope.pass, needs = outer_scope.needs, loop = loop, outside = outer_scope }
  for _, execution_scope in ipairs(scopes) do
    row_tile.execution_scopes[execution_scope] = #scopes == 1 and row_tile.execution_scope
      or {
        pass = execution_scope.pass,
        needs = execution_scope.needs,
        loop = loop,
        outside = outer_scope,
        is_optional = true,
      }
  end
  row_tile.rows = group.count % tile_row_count == 0 and tile_row_count
    or Size.derived("rows", Size.min(tile_row_count, group.count - row_tile.first), tile_row_count)
  for _, tensor in ipairs(group.tensors) do
    row_tile.tile_buffers[tensor] = group.uses[tensor].is_own
        and create_tile_buffer(tensor, group, tile_row_count, cache_budget_bytes, row_tile.execution_scope)
      or nil
  end
  local nests = List.map(group.nests, function(nest)
    return tile_nest(nest, group, row_tile)
  end)
  prefetch_rows(nests, group, row_tile)
  for tensor, tile_buffer in pairs(row_tile.tile_buffers) do
    state.users[tile_buffer] = state.users[tensor]
  end
  return List.concat(
    tile_row_count == 1 and fuse_nests(nests, state) or nests,
    { { loop = loop, execution_scope = outer_scope } }
  )
end

local function can_start_group(nest, target)
  return nest.stores
    and not nest.status
    and nest.execution_scope ~= Program.PREPARE
    and List.find(RowFusion.list_accesses(nest), function(access)
      return is_large(Storage.count_bytes(access.tensor), target)
    end)
end

local function find_best_group(nests, first, state)
  local groups = List.filter(
    can_start_group(nests[first], state.target) and RowFusion.list_groups(nests, first) or {},
    function(group)
      mark_private_tensors(group, state.users)
      return not splits_cache_lines(group, state.target) and choose_tile_row_count(group, state.target)
    end
  )
  local group = List.min_by(groups, function(candidate)
    return -estimate_saved_bytes(candidate)
  end)
  -- The next nest, which this group would skip, may start a better group.
  local alternative = group and group.passed[1] == nests[first + 1] and find_best_group(nests, first + 1, state)
  return not (alternative and estimate_saved_bytes(alternative) > estimate_saved_bytes(group)) and group or nil
end

function fuse_nests(nests, state)
  local result, first = {}, 1
  while nests[first] do
    local group = find_best_group(nests, first, state)
    if group then
      local tile_row_count, cache_budget_bytes = choose_tile_row_count(group, state.target)
      List.extend(
        result,
        List.concat(fuse_nests(group.passed, state), tile_group(group, tile_row_count, cache_budget_bytes, state))
      )
      first = first + #group.nests + #group.passed
    else
      result[#result + 1], first = nests[first], first + 1
    end
  end
  return result
end

---@param nests LoopNest[] Includes a marker for the end of each scan loop.
---@param target Target
---@return LoopNest[] nests Includes the same kind of marker for the end of each row tile loop.
local function tile_and_fuse(nests, target)
  return fuse_nests(nests, { target = target, users = count_users(nests, {}) })
end

return tile_and_fuse
