-- Splits a long reduction with few results, such as a bias gradient, into partial reductions over chunks of rows. These
-- can be computed per row tile, while the rows are in cache, and on several threads.
local Expr = require("gen.ir.expr")
local Graph = require("gen.ir.graph")
local List = require("gen.support.list")
local LoopNest = require("gen.ir.loop_nest")
local Program = require("gen.ir.program")
local Size = require("gen.ir.size")
local Walk = require("gen.ir.walk")

local MIN_OPERAND_ELEMENTS, MIN_TERMS_PER_ROW, MIN_REDUCTION_RATIO = 1 << 17, 256, 16
local CHUNK_ELEMENTS, MIN_DEVICE_OPERAND_ELEMENTS = 1 << 14, 1 << 15

local function estimate_iterations(variables)
  return Size.estimate(Size.product(Size.get_max_extents(variables)))
end

local function is_contraction(tensor)
  local loads = tensor.statement and tensor.statement.reducer and Graph.list_loads(tensor.statement) or {}
  local function has_exclusive_axis(load, other)
    return List.find(tensor.statement.parallel_axes, function(variable)
      return load.uses[variable] and not other.uses[variable]
    end)
  end
  return #loads == 2 and has_exclusive_axis(loads[1], loads[2]) and has_exclusive_axis(loads[2], loads[1])
end

-- Returns the row variable to split, and the row count per chunk.
local function choose_split(tensor, readers, target)
  local statement = tensor.statement
  if not (statement and statement.reducer) or statement.sequential_kind or tensor.status then
    return nil
  end
  local largest_load = tensor.execution_scope ~= Program.PREPARE
    and LoopNest.is_rectangular(statement)
    and List.min_by(Graph.list_loads(statement), function(load)
      return -Size.estimate(Size.product(load.tensor.shape))
    end)
  if not largest_load then
    return nil
  end
  local row = List.find(largest_load.sizes, Size.is_variable) --[[@as Polynomial]]
  local element_count = row
      and List.index_of(statement.reduction_axes, row)
      and Size.estimate(Size.product(largest_load.tensor.shape))
    or 0
  if
    element_count < (target.device and MIN_DEVICE_OPERAND_ELEMENTS or MIN_OPERAND_ELEMENTS)
    or estimate_iterations({ row }) < 4
  then
    return nil
  end
  local result_count, terms_per_row =
    estimate_iterations(statement.parallel_axes), estimate_iterations(List.without(statement.reduction_axes, row))
  if terms_per_row >= MIN_TERMS_PER_ROW then
    -- Unless a contraction produces or reads the operand, tiling the result axes is better.
    local is_profitable = result_count < 8
      or List.find(List.concat({ largest_load.tensor }, readers[largest_load.tensor]), is_contraction)
    return is_profitable and MIN_REDUCTION_RATIO * estimate_iterations({ row }) * result_count <= element_count and row
      or nil,
      1
  end
  local chunk_row_count = math.max(CHUNK_ELEMENTS // (result_count * terms_per_row), MIN_REDUCTION_RATIO)
  local is_streamed = List.all(statement.parallel_axes, function(variable)
    return largest_load.uses[variable]
  end)
  return is_streamed
      and estimate_iterations({ row }) >= 8 * chunk_row_count
      and element_count >= 4 * MIN_OPERAND_ELEMENTS
      and row
    or nil,
    chunk_row_count
end

---@param tensors Tensor[]
---@param target Target
---@return Tensor[]
local function split_reductions(tensors, target)
  local result, readers = {}, Program.map_readers(tensors)
  for _, tensor in ipairs(tensors) do
    local original, row, chunk_row_count = tensor.statement, choose_split(tensor, readers, target)
    if original and row and chunk_row_count then
      local chunk = Size.counter(row.name, Size.ceil_div(row.extent, chunk_row_count))
      local chunk_row = Size.index(
        row.name,
        row.extent % chunk_row_count == 0 and chunk_row_count
          or Size.min(chunk_row_count, row.extent - chunk_row_count * chunk)
      )
      local parallel_axes = List.concat({ chunk }, original.parallel_axes)
      local reduction_axes =
        List.filter(List.concat({ chunk_row }, List.without(original.reduction_axes, row)), Size.is_variable)
      local body = Walk.substitute(original.body, { [row] = chunk_row_count * chunk + chunk_row })
      result[#result + 1] = Graph.create_derived_tensor(tensor, "_rows", {
        shape = List.pluck(parallel_axes, "extent"),
        statement = {
          parallel_axes = parallel_axes,
          reduction_axes = reduction_axes,
          index = parallel_axes,
          reducer = original.reducer,
          body = body,
        },
      })
      original.reduction_axes, original.body = { chunk }, Expr.load(result[#result], parallel_axes)
    end
    result[#result + 1] = tensor
  end
  return result
end

return split_reductions
