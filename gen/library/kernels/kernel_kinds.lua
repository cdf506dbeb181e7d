-- The kinds of the library's kernels: each is a loop nest of a few axes with dynamic sizes and strides. Axis 1 is the
-- innermost. The operands have a stride of 1 along it, unless the kind specifies otherwise.
local Expr = require("gen.ir.expr")
local Graph = require("gen.ir.graph")
local List = require("gen.support.list")
local Program = require("gen.ir.program")
local Reducers = require("gen.ir.reducers")
local Size = require("gen.ir.size")
local VectorIsa = require("gen.target.vector_isa")
local Walk = require("gen.ir.walk")
local schedule_nest = require("gen.schedule.nest")
local tablex = require("pl.tablex")

local KernelKinds = {}

---@class KernelKind
---@field axes integer
---@field sizes table<integer, integer>? The static sizes, by axis.
---@field reduced integer? The reduction axis.
---@field sequential_kind SequentialKind?
---@field repeats boolean? An input may be broadcast along axis 1, with a stride of 0.
---@field is_strided boolean? The kernel accepts any strides, and uses the scalar ISA.
---@field strides table<integer, table<integer, integer|false>>? Overrides, by operand and axis; false is dynamic.
---@field indirect integer? The operand to whose address the value of the last operand is added.
---@field on_device boolean?
---@field needs_vectors boolean?

---@type table<string, KernelKind>
KernelKinds.by_name = {
  map = { axes = 1, repeats = true, on_device = true },
  along = { axes = 1, reduced = 1, repeats = true, on_device = true },
  across = { axes = 2, reduced = 2, on_device = true },
  strided = { axes = 1, is_strided = true, on_device = true },
  every_other = { axes = 1, strides = { [1] = { 2 } }, needs_vectors = true },
  interleave = { axes = 2, sizes = { [2] = 2 }, strides = { [0] = { 2, 1 }, { 1, false } }, needs_vectors = true },
  transpose = { axes = 2, strides = { [1] = { false, 1 } }, needs_vectors = true },
  ramp = { axes = 1, on_device = true },
  gather_rows = { axes = 1, indirect = 1, on_device = true },
  gather_elements = { axes = 1, indirect = 1, is_strided = true, on_device = true },
  land_rows = { axes = 1, indirect = 0, sequential_kind = "scatter", repeats = true, on_device = true },
  land_elements = { axes = 1, indirect = 0, sequential_kind = "scatter", is_strided = true },
  running_along = { axes = 1, reduced = 1, sequential_kind = "running", on_device = true },
  running_across = { axes = 2, reduced = 2, sequential_kind = "running", on_device = true },
  running_strided = { axes = 1, reduced = 1, sequential_kind = "running", is_strided = true, on_device = true },
  ranking = { axes = 1, reduced = 1, sequential_kind = "ranking", on_device = true },
  -- The axes are the columns, the reduction and the rows. Operand 2 is packed in column panels of the tile's width.
  product = { axes = 3, reduced = 2, strides = { { 0, false, false }, { 1, false, 0 } }, on_device = true },
}

local DEVICE_AXIS_COUNT, TYPICAL_ROW_LENGTH, TYPICAL_DIMENSION = 4, 4096, 256

---@class DynamicNest
---@field nest ScheduledNest
---@field tensors Tensor[] Index 0 is the result.
---@field numbers table<Polynomial, {axis: integer?, operand: integer?}> A size, a stride, or the step's `number`.
---@field scalars table<integer, Expr> The operands that are loaded once per row.
---@field axes integer
---@field width integer
---@field repeated table<integer, Polynomial> The stride along axis 1 of each operand that may be broadcast.

---@param dynamic_nest DynamicNest
---@param name string
---@param typical_value integer
---@param binding {axis: integer?, operand: integer?}
---@return Polynomial
local function create_symbol(dynamic_nest, name, typical_value, binding)
  local symbol = Size.symbol(name, typical_value)
  dynamic_nest.numbers[symbol] = binding
  return symbol
end

---@param dynamic_nest DynamicNest
---@param kind KernelKind
---@param operand integer
---@param axis integer
---@param is_device boolean
---@return Size
local function get_stride(dynamic_nest, kind, operand, axis, is_device)
  local declared_stride = ((kind.strides or {})[operand] or {})[axis]
  if operand == 0 and axis == kind.reduced and kind.sequential_kind ~= "running" or declared_stride == 0 then
    return 0
  elseif not (is_device or kind.is_strided or declared_stride == false) and (declared_stride or axis == 1) then
    return declared_stride or 1
  end
  local rank = kind.strides and operand == 1 and not kind.needs_vectors and (axis - 2) % 3 + 1 or axis
  local typical_value = rank == 1 and 1 or math.tointeger((TYPICAL_DIMENSION + 64) ^ (math.min(rank, 2) - 1)) * rank // 2
  return create_symbol(
    dynamic_nest,
    ("stride%d_%d"):format(axis - 1, operand),
    typical_value,
    { axis = axis, operand = operand }
  )
end

-- Multiplies each tile's offset by a dynamic `stride`: 0 repeats the first tile, and a value above 1 skips to the next
-- panel.
---@param dynamic_nest DynamicNest
---@param kind KernelKind
---@param vector_axis Polynomial
local function apply_tile_strides(dynamic_nest, kind, vector_axis)
  local nest = dynamic_nest.nest
  local rewrite = Walk.create_load_rewriter(function(load)
    local operand = load.tensor.operand --[[@as integer]]
    if operand > 0 and Size.get_stride(load.sizes[1], vector_axis) == 1 and (kind.repeats or operand == 2) then
      local stride = create_symbol(dynamic_nest, "stride0_" .. operand, 1, { axis = 1, operand = operand })
      dynamic_nest.repeated[operand] = kind.repeats and dynamic_nest.width > 1 and stride or nil
      local tiled = vector_axis // dynamic_nest.width * dynamic_nest.width * stride + vector_axis % dynamic_nest.width
      return Expr.load(load.tensor, { load.sizes[1] - vector_axis + tiled })
    end
  end)
  nest.term = nest.term and rewrite(nest.term)
  for _, store in ipairs(nest.stores) do
    store.value = rewrite(store.value)
  end
end

---@param kernel LibraryKernel
---@param dynamic_nest DynamicNest
---@param variables Polynomial[]
---@param is_device boolean
---@return Expr value
---@return Size address
local function bind_operands(kernel, dynamic_nest, variables, is_device)
  local kind, indirect_offset = KernelKinds.by_name[kernel.form], 0 ---@type KernelKind, Size
  local function load_operand(operand, type_name, is_scalar)
    local address = kind.indirect == operand and indirect_offset or 0
    for axis, variable in ipairs(variables) do
      address = address + variable * get_stride(dynamic_nest, kind, operand, axis, is_device)
    end
    -- The shape and the execution scope make the scheduler treat the operand as large and already packed.
    dynamic_nest.tensors[operand] = dynamic_nest.tensors[operand]
      or Graph.create_tensor({ name = "x" .. operand, type = type_name, shape = { 1 << 30 }, operand = operand })
    dynamic_nest.tensors[operand].execution_scope = Program.PREPARE
    if is_scalar and not is_device then
      dynamic_nest.scalars[operand] = dynamic_nest.scalars[operand] or Expr.variable("value" .. operand, type_name, {})
    end
    return dynamic_nest.scalars[operand] or Expr.load(dynamic_nest.tensors[operand], { address })
  end
  indirect_offset = kind.indirect and Size.data(load_operand(2, "i64", not kind.is_strided)) or 0
  local value = kernel.form == "ramp" and Expr.cast(variables[1], "i64")
    or Walk.create_rewriter({
      before = function(subexpr)
        return subexpr.tensor and load_operand(subexpr.tensor.operand, subexpr.type, subexpr.tensor.is_scalar)
      end,
    })(kernel.value)
  return value, load_operand(0, kind.sequential_kind == "ranking" and "i64" or value.type).sizes[1]
end

---@param kernel LibraryKernel
---@param target Target
---@return DynamicNest
function KernelKinds.plan(kernel, target)
  local kind, is_device = KernelKinds.by_name[kernel.form], target.device ~= nil
  local dynamic_nest = { tensors = {}, numbers = {}, scalars = {}, repeated = {}, width = 1 }
  dynamic_nest.axes = is_device and kernel.form ~= "ramp" and DEVICE_AXIS_COUNT or kind.axes
  local variables = List.build(dynamic_nest.axes, function(axis)
    local typical_value = dynamic_nest.axes == 1 and TYPICAL_ROW_LENGTH or TYPICAL_DIMENSION
    local size = (kind.sizes or {})[axis]
      or create_symbol(dynamic_nest, "size" .. axis - 1, typical_value, { axis = axis })
    return Size.counter(("ijkl"):sub(axis, axis), size)
  end)
  local value, address = bind_operands(kernel, dynamic_nest, variables, is_device)
  local vector_axis, reduction_axis =
    variables[1], variables[kind.reduced or kind.sequential_kind and kind.is_strided and 1]
  local nest = {
    parallel_axes = List.without(variables, reduction_axis),
    reduction_axes = { reduction_axis },
    execution_scope = { needs = {} },
    origins = {},
  }
  -- On a device, adjacent work items differ in the last parallel axis.
  local parallel_axes = nest.parallel_axes
  nest.parallel_axes = List.build(#parallel_axes, function(index)
    return parallel_axes[is_device and #parallel_axes + 1 - index or index]
  end)
  nest.stores = { { tensor = dynamic_nest.tensors[0], address = address, value = value } }
  if kernel.reducer then
    nest.reducer, nest.term, nest.total = kernel.reducer, value, Expr.variable("total", value.type, {})
    nest.stores[1].value, nest.sequential_kind = nest.total, kind.sequential_kind
    nest.along = kind.sequential_kind ~= "scatter" and kind.sequential_kind and reduction_axis or nil
    nest.count = create_symbol(dynamic_nest, "number", 8, {})
  end
  target = tablex.update(tablex.copy(target), { reads_in_place = true, vectors = kind.is_strided and {} or nil })
  target.autovectorize_width = not kind.is_strided and target.autovectorize_width or nil
  if kernel.reducer and not kind.sequential_kind then
    local total = Expr.variable("total", value.type, { vector_axis })
    nest.vector_axis, nest.isa =
      vector_axis, VectorIsa.choose(target, { Reducers.combine(kernel.reducer, total, value) }, vector_axis)
  end
  nest.isa = is_device and target.scalar or nest.isa
  dynamic_nest.nest = assert(schedule_nest(nest, target)[1])
  dynamic_nest.nest.compensation = nil
  for _, loop in ipairs(is_device and {} or List.concat(nest.outer, nest.inner or {})) do
    dynamic_nest.width = loop.variable == vector_axis and loop.step or dynamic_nest.width
  end
  if not is_device and (kind.repeats or kernel.form == "product") then
    apply_tile_strides(dynamic_nest, kind, vector_axis)
  end
  return dynamic_nest
end

return KernelKinds
