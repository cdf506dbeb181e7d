-- The library's kernels, numbered from 1, and their source for each target.
local Code = require("gen.codegen.code")
local DType = require("gen.ir.dtype")
local Expr = require("gen.ir.expr")
local Graph = require("gen.ir.graph")
local KernelKinds = require("gen.library.kernels.kernel_kinds")
local List = require("gen.support.list")
local Primitives = require("gen.ir.primitives")
local Targets = require("gen.target.registry")
local Walk = require("gen.ir.walk")

---@class LibraryKernel
---@field number integer
---@field form string A key of `KernelKinds.by_name`.
---@field value Expr In terms of `KernelSet.create_operand`.
---@field reducer Reducer?
---@field is_basic boolean? Every op can be composed of basic kernels, so the portable target includes them.

---@class KernelSet
---@field all LibraryKernel[]
---@field private by_key table<string, LibraryKernel>
local KernelSet = {}
KernelSet.__index = KernelSet

local operands = {}

---@return KernelSet
function KernelSet.new()
  return setmetatable({ all = {}, by_key = {} }, KernelSet)
end

---@param index integer 1-based.
---@param type_name TypeName
---@param is_scalar boolean? The operand is constant along a row.
---@return Expr
function KernelSet.create_operand(index, type_name, is_scalar)
  local key = ("%d %s %s"):format(index, type_name, is_scalar or false)
  operands[key] = operands[key]
    or Graph.create_tensor({
      name = "x",
      type = type_name,
      shape = {},
      operand = index,
      is_scalar = is_scalar or nil,
    })
  return Expr.load(operands[key], {})
end

---@param kind string
---@param value Expr
---@param reducer Reducer?
---@param is_basic boolean?
---@return integer
function KernelSet:add(kind, value, reducer, is_basic)
  local key = ("%s %d %s"):format(kind, value.id, reducer)
  if not self.by_key[key] then
    self.by_key[key] = { number = #self.all + 1, form = kind, value = value, reducer = reducer }
    table.insert(self.all, self.by_key[key])
  end
  self.by_key[key].is_basic = self.by_key[key].is_basic or is_basic
  return self.by_key[key].number
end

---Returns the operation count per element, by the rules of `explain`.
---@param kernel LibraryKernel
---@return integer
function KernelSet.count_operations(kernel)
  local primitives = List.filter(Walk.list_subexprs({ kernel.value }), function(subexpr)
    return Primitives.by_name[subexpr.op]
  end)
  return math.min(#primitives + (kernel.reducer and kernel.reducer ~= "last" and 1 or 0), 255)
end

---Estimates the instruction count per vector.
---@param kernel LibraryKernel
---@return integer
function KernelSet.estimate_cost(kernel)
  return math.min(Walk.estimate_cost({ kernel.value }) + (kernel.reducer and 1 or 0), 255)
end

-- Returns nil if `target` cannot improve on its fallback target for `kernel`.
---@param kernel LibraryKernel
---@param target Target
---@return DynamicNest?
local function plan_for_target(kernel, target)
  local kind = KernelKinds.by_name[kernel.form]
  if target.device then
    return kind.on_device and KernelKinds.plan(kernel, target) or nil
  elseif #target.vectors == 0 then
    return kernel.is_basic and not kind.needs_vectors and KernelKinds.plan(kernel, target) or nil
  elseif kind.is_strided or target.base and (kernel.value.type ~= "f32" or kind.sequential_kind or kind.indirect) then
    return nil
  end
  local dynamic_nest = KernelKinds.plan(kernel, target)
  local isa = dynamic_nest.nest.isa or target.scalar
  local has_wider_isa = isa.lanes > 1 and not (target.base and List.index_of(target.base.vectors, isa))
  local has_requested_family = kernel.form ~= "transpose" or dynamic_nest.nest.family == "transpose"
  return (has_wider_isa or not kernel.is_basic and not target.base) and has_requested_family and dynamic_nest or nil
end

---@param dynamic_nest DynamicNest
---@param target Target
---@param depth integer
---@return Code
local function emit_body(dynamic_nest, target, depth)
  local code = Code.new(target, dynamic_nest.nest.isa or target.scalar)
  code.out.depth = depth
  for _, name in ipairs({ "at", "sizes", "strides", "row", "each" }) do
    code.names:allocate(name)
  end
  for operand = 0, #dynamic_nest.tensors do
    code:name(dynamic_nest.tensors[operand])
  end
  Targets.get_template(target, dynamic_nest.nest.family)(code, dynamic_nest.nest)
  for operand = 1, #dynamic_nest.tensors do
    if dynamic_nest.repeated[operand] then
      code:name(dynamic_nest.repeated[operand])
    end
  end
  return code
end

---@param dynamic_nest DynamicNest
---@param code Code
---@param name string
---@return table
local function describe_cpu_routine(dynamic_nest, code, name)
  local size_parameters = List.filter_map(code.parameters, function(symbol)
    local binding = dynamic_nest.numbers[symbol]
    return binding
        and binding.axis
        and {
          name = code.bound[symbol],
          source = binding.operand and ("strides[%d * OPERANDS + %d]"):format(binding.axis - 1, binding.operand)
            or ("sizes[%d]"):format(binding.axis - 1),
        }
      or nil
  end)
  local pointers = List.build(#dynamic_nest.tensors + 1, function(index)
    local tensor, operand = dynamic_nest.tensors[index - 1], index - 1
    return {
      name = code.bound[tensor],
      type = (operand > 0 and "const " or "") .. DType.info[tensor.type].c,
      element = DType.info[tensor.type].c,
      scalar = dynamic_nest.scalars[operand] and dynamic_nest.scalars[operand].name,
      broadcast_stride = code.bound[dynamic_nest.repeated[operand]],
    }
  end)
  return { name = name, numbers = size_parameters, pointers = pointers, body = code.out:text() }
end

-- The kernel's parameters are a buffer and an offset per operand, a size and the operands' strides per axis, and the
-- step's `number`.
---@param dynamic_nest DynamicNest
---@param code Code
---@return string
local function emit_device_source(dynamic_nest, code)
  local parameters, lines, names = {}, {}, {}
  for symbol, binding in pairs(dynamic_nest.numbers) do
    local key = ("%s %s"):format(binding.axis, binding.operand)
    names[key] = code.bound[symbol] or names[key]
  end
  for operand = 0, #dynamic_nest.tensors do
    local tensor = dynamic_nest.tensors[operand]
    local pointer = ("__global %s *"):format(DType.info[tensor.type].c)
    parameters[#parameters + 1] = ("__global uchar *buffer%d, long offset%d"):format(operand, operand)
    lines[#lines + 1] = ("  %s%s = (%s)(buffer%d + offset%d);"):format(
      pointer,
      code.bound[tensor],
      pointer,
      operand,
      operand
    )
  end
  for axis = 1, dynamic_nest.axes do
    for operand = -1, #dynamic_nest.tensors do
      local name = names[("%s %s"):format(axis, operand >= 0 and operand or nil)]
      parameters[#parameters + 1] = "long " .. (name or ("unused" .. #parameters))
    end
  end
  parameters[#parameters + 1] = "long " .. (names["nil nil"] or "unused")
  return ("__kernel void opf_step(%s) {\n%s\n%s\n}\n"):format(
    table.concat(parameters, ", "),
    table.concat(lines, "\n"),
    code.out:text()
  )
end

---@class EmittedKernel
---@field number integer
---@field rank integer
---@field width integer
---@field source string? Device targets only.
---@field spread string? The launch mapping.
---@field each integer[]?
---@field reduction_axis_mask integer? A bit mask.
---@field routine table? CPU targets only: the values for templates/library/kernels.c.in.

---@param target Target
---@return EmittedKernel[]
function KernelSet:emit(target)
  return List.filter_map(self.all, function(kernel)
    local dynamic_nest = plan_for_target(kernel, target)
    if not dynamic_nest then
      return nil
    end
    local code = emit_body(dynamic_nest, target, target.device and 1 or 2)
    local emitted = { number = kernel.number, rank = dynamic_nest.axes, width = dynamic_nest.width }
    if target.device then
      emitted.source, emitted.spread = emit_device_source(dynamic_nest, code), dynamic_nest.nest.family
      emitted.each = List.pluck(dynamic_nest.nest.sides or {}, "each")
      emitted.reduction_axis_mask = 1 << (KernelKinds.by_name[kernel.form].reduced or 0) >> 1
    else
      emitted.rank = dynamic_nest.axes + 1
      emitted.routine =
        describe_cpu_routine(dynamic_nest, code, ("%s_%s_%d"):format(target.name, kernel.form, kernel.number))
    end
    return emitted
  end)
end

return KernelSet
