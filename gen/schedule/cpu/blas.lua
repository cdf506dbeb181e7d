-- Delegates a large GEMM to BLAS, if the user enables that.
local DType = require("gen.ir.dtype")
local Expr = require("gen.ir.expr")
local Graph = require("gen.ir.graph")
local List = require("gen.support.list")
local LoopNest = require("gen.ir.loop_nest")
local Loops = require("gen.schedule.loops")
local Size = require("gen.ir.size")
local Walk = require("gen.ir.walk")

---@class Matrix
---@field tensor Tensor
---@field address Size
---@field pitch Size The leading dimension, in elements.
---@field is_transposed boolean

---@class Gemm
---@field rows Polynomial
---@field columns Polynomial
---@field terms Polynomial
---@field matrices Matrix[] The two factors, and the result.

local MIN_DIMENSION, MIN_MULTIPLY_COUNT = 16, 64 * 64 * 64

local function match_matrix(tensor, address, row, column)
  local row_stride, column_stride = Size.get_stride(address, row), Size.get_stride(address, column)
  local pitch, length =
    column_stride == 1 and row_stride or row_stride == 1 and column_stride,
    (column_stride == 1 and column or row).extent
  return pitch
      and not next(Size.get_variables(pitch))
      and Size.is_provable(pitch - length)
      and { tensor = tensor, address = address, pitch = pitch, is_transposed = column_stride ~= 1 }
    or nil
end

local function find_longest_exclusive_axis(nest, load, other)
  return List.min_by(
    List.filter(nest.parallel_axes, function(variable)
      return load.uses[variable] and not other.uses[variable]
    end),
    function(variable)
      return -Loops.estimate_extent(variable)
    end
  )
end

local function match_gemm(nest)
  local a, b = table.unpack(nest.term.args)
  if
    nest.term.op ~= "mul"
    or a.op ~= "load"
    or b.op ~= "load"
    or #nest.reduction_axes ~= 1
    or #Walk.list_loads({ a, b }) ~= 2
  then
    return nil
  elseif a.uses[nest.vector_axis] then
    a, b = b, a
  end
  local rows, columns, reduction_axis =
    find_longest_exclusive_axis(nest, a, b), nest.vector_axis, nest.reduction_axes[1]
  local dimensions = List.map({ rows, columns, reduction_axis }, Loops.estimate_extent)
  local is_large = rows
    and math.min(table.unpack(dimensions)) >= MIN_DIMENSION
    and dimensions[1] * dimensions[2] * dimensions[3] >= MIN_MULTIPLY_COUNT
    and LoopNest.is_rectangular(nest)
  local left = is_large and match_matrix(a.tensor, a.sizes[1], rows, reduction_axis)
  local right = left and match_matrix(b.tensor, b.sizes[1], reduction_axis, columns)
  return right and { rows = rows, columns = columns, terms = reduction_axis, matrices = { left, right } }
end

---@param nest ScheduledNest A contraction.
---@return LoopNest[]? epilogues The nests that process the GEMM result; nil if `nest` is unsuitable for BLAS.
local function schedule_blas(nest)
  local gemm = DType.is_float(nest.term.type) and match_gemm(nest)
  if not gemm then
    return nil
  end
  local store, epilogues = nest.stores[1], {}
  local result = #nest.stores == 1
    and store.value == nest.total
    and match_matrix(store.tensor, store.address, gemm.rows, gemm.columns)
  local batch = List.without(List.without(nest.parallel_axes, gemm.rows), gemm.columns)
  if not result or result.is_transposed then
    local order = List.concat(batch, { gemm.rows, gemm.columns })
    local shape = List.pluck(order, "extent")
    local sums = Graph.create_tensor({
      name = "sums",
      type = nest.term.type,
      shape = shape,
      execution_scope = nest.execution_scope,
    })
    result, epilogues[1] =
      assert(match_matrix(sums, Size.flatten_index(order, shape), gemm.rows, gemm.columns)), LoopNest.copy(nest)
    LoopNest.remove_reduction(epilogues[1], Expr.load(sums, { result.address }))
    nest.stores = { { tensor = sums, address = result.address, value = nest.total } }
  end
  table.insert(gemm.matrices, result)
  nest.family, nest.gemm, nest.outer, nest.inner =
    "blas", gemm, Loops.create_loops(batch), Loops.create_loops(nest.reduction_axes)
  return epilogues
end

return schedule_blas
