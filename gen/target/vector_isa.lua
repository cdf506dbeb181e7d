-- Selects the vector ISA of a target that can compute an expression.
local List = require("gen.support.list")
local Size = require("gen.ir.size")
local Walk = require("gen.ir.walk")

local VectorIsa = {}

---A set of primitives on registers of one width. In a format string, `$1`, `$2`... are the operands.
---@class VectorIsa
---@field name string
---@field lanes integer
---@field types table<TypeName, string> The C type of a register.
---@field ops table<TypeName, table<string, string|string[]>>
---@field casts table<string, string> Keyed by `from>to`.
---@field mask string? A bool vector that is true in the lanes from `$1` up to `$2`.
---@field keep_in_register string? Evaluates to `$1`, and prevents the compiler from reloading it from memory.
---@field pin string? A statement that forces the current value of `$1` into a register.
---@field maths string[]? The functions of `templates/math/functions.lua` that its format strings call.

---@class Target
---@field name string
---@field kind "cpu"|"gpu"|"reference" Selects the passes, the scheduler and the templates.
---@field scalar VectorIsa
---@field vectors VectorIsa[] The first that can compute an expression is used for it.
---@field registers integer
---@field autovectorize_width integer? With no vector ISA: the number of adjacent values left to auto-vectorisation.
---@field cache {l1: integer, l2: integer} In bytes, for one core.
---@field attribute string? The function attribute that enables the target's instructions regardless of compiler flags.
---@field support string C definitions that the format strings use.
---@field flags string[] The CPU flags that /proc/cpuinfo must list.
---@field architecture string? The compiler's name for the architecture; nil if the target is portable.
---@field base Target? The target whose header and vector ISAs it inherits.
---@field emulation string? A header in runtime/host that emulates the target on a CPU that supports only `base`.
---@field reads_in_place boolean? Whether consts are read in place, without packing or copying.
---@field uses_blas boolean?
---@field libraries string? The linker flags for the generated code.
---@field device Device? Set if its steps do not run on the CPU.

-- Vectorisation is profitable only with about this many vector instructions per gather.
local MIN_INSTRUCTIONS_PER_GATHER = 3

local function is_affine(size, variable)
  local stride = Size.get_stride(size, variable)
  return stride and (Size.is_provable(stride) or Size.is_provable(-stride))
end

---Whether the indices of `subexpr` are non-affine in `variable`, so that it must be evaluated per lane.
---@param subexpr Expr
---@param variable Polynomial
---@return boolean
function VectorIsa.is_gather(subexpr, variable)
  local sizes = subexpr.op == "cast" and subexpr.args[1].op == "index" and subexpr.args[1].sizes or subexpr.sizes
  return not List.all(sizes, function(size)
    return subexpr.op == "guard" and Size.to_integer(Size.get_stride(size, variable) or variable)
      or subexpr.op ~= "guard" and is_affine(size, variable)
  end)
end

local function check_support(isa, subexpr)
  local ops, operand = isa.ops[subexpr.type], subexpr.args[#subexpr.args]
  if subexpr.op == "index" or (subexpr.op == "cast" and operand.op == "index") then
    return ops.ramp, {}
  elseif subexpr.op == "cast" then
    return isa.casts[operand.type .. ">" .. subexpr.type], subexpr.args
  elseif subexpr.op == "load" or subexpr.op == "name" or subexpr.op == "guard" then
    return subexpr.op ~= "load" or ops.load_strided, subexpr.args
  end
  return isa.ops[operand.type] and isa.ops[operand.type][subexpr.op], subexpr.args
end

---@param isa VectorIsa
---@param exprs Expr[]
---@param variable Polynomial
---@return Expr[]? gathers Nil if `isa` lacks a primitive that the other subexpressions need.
function VectorIsa.list_gathers(isa, exprs, variable)
  local gathers, seen = {}, {}
  local function is_vectorizable(subexpr)
    if seen[subexpr] or not subexpr.uses[variable] or isa.lanes == 1 then
      return true
    elseif not isa.types[subexpr.type] then
      return false
    end
    seen[subexpr] = true
    if VectorIsa.is_gather(subexpr, variable) then
      gathers[#gathers + 1] = subexpr
      return isa.ops[subexpr.type].load_strided
    end
    local has_primitive, operands = check_support(isa, subexpr)
    return has_primitive and List.all(operands, is_vectorizable)
  end
  return List.all(exprs, is_vectorizable) and gathers or nil
end

---@param target Target
---@param exprs Expr[]
---@param variable Polynomial The candidate vector axis.
---@return VectorIsa
function VectorIsa.choose(target, exprs, variable)
  return List.find(target.vectors, function(isa)
    local gathers = List.all(exprs, function(expr)
      return isa.ops[expr.type] and isa.ops[expr.type].store_strided
    end) and VectorIsa.list_gathers(isa, exprs, variable)
    return gathers
      and (
        #gathers == 0
        or Walk.estimate_cost(exprs) - Walk.estimate_cost(gathers) >= MIN_INSTRUCTIONS_PER_GATHER * #gathers
      )
  end) or target.scalar
end

---Returns the number of values that the cost models assume one instruction of `isa` computes.
---@param target Target
---@param isa VectorIsa
---@return integer
function VectorIsa.get_effective_width(target, isa)
  return target.autovectorize_width or isa.lanes
end

return VectorIsa
