-- Integer expressions: sizes, strides, indices and addresses. They constant-fold to Lua integers where possible,
-- and are simplified using the ranges of their loop variables. A condition is a size that holds if it is >= 0.
local Diagnostic = require("gen.support.diagnostic")
local List = require("gen.support.list")
local Polynomial = require("gen.ir.polynomial")
local Primitives = require("gen.ir.primitives")

local Size = {}

-- The value that the cost models assume for a dynamic size.
local TYPICAL_SIZE = 64
local MAX_PROOF_DEPTH = 6
local NO_VARIABLES = {}

local atoms, estimates = {}, {}

---@param value any
---@return boolean
function Size.is_size(value)
  return math.type(value) == "integer" or Polynomial.is_polynomial(value)
end

---@param value Size
---@return integer? number Nil if `value` is not constant.
function Size.to_integer(value)
  return type(value) == "number" and value or nil
end

---@param value Size
---@return string
function Size.get_key(value)
  return type(value) == "table" and "#" .. value.id or tostring(value)
end

---@param value Size
---@return table<Polynomial, true>
function Size.get_variables(value)
  return type(value) == "table" and value.uses or NO_VARIABLES
end

---@param value Size
---@return boolean
function Size.is_variable(value)
  return type(value) == "table" and value.kind == "variable"
end

---Returns the non-negative dynamic size that the caller passes as `name`.
---@param name string
---@param typical integer? The value that the cost models assume.
---@return Polynomial
function Size.symbol(name, typical)
  local key = ("symbol %s %s"):format(name, typical)
  atoms[key] = atoms[key] or Polynomial.create_atom({ kind = "symbol", name = name, typical = typical, uses = {} })
  return atoms[key]
end

---Creates a size that varies between iterations of a loop. Within the loop body, it is a dynamic size.
---@param name string
---@param value Size
---@param upper_bound Size
---@return Polynomial
function Size.derived(name, value, upper_bound)
  local typical = Size.estimate(value)
  return Polynomial.create_atom({
    kind = "symbol",
    name = name,
    value = value,
    max = upper_bound,
    typical = typical,
    uses = {},
  })
end

---@param value Size Must be non-decreasing in the derived sizes that it contains.
---@return Size
function Size.bound_over_iterations(value)
  return Size.map(value, function(atom)
    return atom.max and Size.bound_over_iterations(atom.max)
  end)
end

---Creates a loop variable that ranges from 0 to `extent - 1`.
---@param name string
---@param extent Size
---@return Polynomial
function Size.counter(name, extent)
  local variable = Polynomial.create_atom({ kind = "variable", name = name, extent = extent, uses = {} })
  variable.uses[variable] = true
  return variable
end

---Like `Size.counter`, but returns 0 if `extent` is 1, since no loop is needed.
---@param name string
---@param extent Size
---@return Size
function Size.index(name, extent)
  return extent == 1 and 0 or Size.counter(name, extent)
end

---Returns the atom for an index that is loaded from a tensor.
---@param expr Expr
---@return Polynomial
function Size.data(expr)
  atoms[expr] = atoms[expr] or Polynomial.create_atom({ kind = "data", expr = expr, uses = expr.uses })
  return atoms[expr]
end

local function intern_compound(kind, ...)
  local operands = { ... }
  local key = kind .. table.concat(List.map(operands, Size.get_key), ",")
  if not atoms[key] then
    local uses = {}
    for _, operand in ipairs(operands) do
      for variable in pairs(Size.get_variables(operand)) do
        uses[variable] = true
      end
    end
    atoms[key] = Polynomial.create_atom({
      kind = kind,
      operands = operands,
      uses = uses,
      parts = Polynomial.count_atoms(operands) + 1,
    })
  end
  return atoms[key]
end

---Returns the change in `value` per increment of `variable`; nil unless `value` is affine in `variable`.
---@param value Size
---@param variable Polynomial
---@return Size?
function Size.get_stride(value, variable)
  if not Size.get_variables(value)[variable] then
    return 0
  end
  local stride, remainder = Polynomial.split(value, variable)
  return not (Size.get_variables(stride)[variable] or Size.get_variables(remainder)[variable]) and stride or nil
end

local function get_last_value(variable)
  local extent = variable.extent
  -- Inside a loop its extent is positive, so the clamp at zero is redundant.
  if Polynomial.is_polynomial(extent) and extent.kind == "max" and extent.operands[2] == 0 then
    extent = extent.operands[1]
  end
  return extent - 1
end

local function get_atom_bound(atom, is_upper)
  if atom.kind == "variable" then
    return is_upper and get_last_value(atom) or 0
  elseif atom.kind == "data" or atom.kind == "scale" then
    return nil
  elseif atom.kind == "mod" then
    return is_upper and atom.operands[2] - 1 or 0
  end
  local count = #atom.operands
  local a, b = Size.get_bound(atom.operands[count - 1], is_upper), Size.get_bound(atom.operands[count], is_upper)
  if atom.kind == "div" then
    return a and b == atom.operands[2] and a // b or nil
  end
  local kind = atom.kind ~= "select" and atom.kind or is_upper and "max" or "min"
  if a and b then
    return Size[kind](a, b)
  end
  return kind == (is_upper and "min" or "max") and (a or b) or nil
end

---Returns an upper or lower bound on `value` over the ranges of all its loop variables.
---@param value Size
---@param is_upper boolean
---@return Size? bound Nil if none is known.
function Size.get_bound(value, is_upper)
  local atom = List.find(Polynomial.list_atoms(value), function(candidate)
    return next(candidate.uses) or #Size.find_atoms(candidate, "data") > 0
  end)
  if not atom then
    return value
  end
  local coefficient, remainder = Polynomial.split(value, atom)
  local is_increasing = Size.is_provable(coefficient)
  local atom_bound = (is_increasing or Size.is_provable(-coefficient))
    and get_atom_bound(atom, is_upper == is_increasing)
  return atom_bound and Size.get_bound(coefficient * atom_bound + remainder, is_upper) or nil
end

---@param variables Polynomial[]
---@return Size[] extents Extents that depend on other variables are maximized, or omitted if no bound is known.
function Size.get_max_extents(variables)
  return List.filter_map(variables, function(variable)
    return Size.get_bound(variable.extent, true)
  end)
end

local prove

local function is_non_negative(atom, depth)
  if atom.kind == "symbol" or atom.kind == "mod" then
    return true
  end
  local a, b = table.unpack(atom.operands, #atom.operands - 1)
  if atom.kind == "max" then
    return prove(b, depth) or prove(a, depth)
  end
  return prove(a, depth) and (atom.kind == "div" or prove(b, depth))
end

-- Tries to prove `coefficient * atom + remainder >= 0` by replacing `atom` with a simpler bound.
local function prove_by_elimination(atom, coefficient, remainder, depth)
  local is_increasing = prove(coefficient, depth)
  if not is_increasing and not prove(-coefficient, depth) then
    return false
  end
  local a, b = table.unpack(atom.operands, #atom.operands - 1)
  if atom.kind == "div" then
    return prove(coefficient * (is_increasing and a - b + 1 or a) + remainder * b, depth)
  elseif atom.kind == "scale" then
    return is_increasing and prove(remainder, depth)
  elseif atom.kind == "mod" then
    return prove(remainder + (is_increasing and 0 or coefficient * (b - 1)), depth)
  elseif atom.kind == (is_increasing and "max" or "min") then
    return prove(coefficient * a + remainder, depth) or prove(coefficient * b + remainder, depth)
  end
  return prove(coefficient * a + remainder, depth) and prove(coefficient * b + remainder, depth)
end

function prove(value, depth)
  if type(value) == "number" or depth == 0 then
    return type(value) == "number" and value >= 0
  end
  local has_non_negative_terms = List.all(value.terms, function(term)
    return term.factor > 0
      and List.all(term.atoms, function(atom)
        return is_non_negative(atom, depth - 1)
      end)
  end)
  local atom = not has_non_negative_terms
    and List.find(Polynomial.list_atoms(value), function(candidate)
      return candidate.operands
    end)
  if not atom then
    return has_non_negative_terms
  end
  local coefficient, remainder = Polynomial.split(value, atom)
  return prove_by_elimination(atom, coefficient, remainder, depth - 1)
end

---Whether `value >= 0` can be proved for every value of its symbols and loop variables.
---@param value Size
---@return boolean
function Size.is_provable(value)
  if type(value) == "number" then
    return value >= 0
  end
  if value.is_non_negative == nil then
    value.is_non_negative = false
    local lower_bound = Size.get_bound(value, false)
    value.is_non_negative = lower_bound ~= nil and prove(lower_bound, MAX_PROOF_DEPTH)
  end
  return value.is_non_negative
end

---Whether `value < 0` can be proved.
---@param value Size
---@return boolean
function Size.is_refutable(value)
  return Size.is_provable(-1 - value)
end

local function divide(value, divisor)
  if divisor == 0 then
    Diagnostic.raise("a size is divided by zero")
  elseif type(value) == "number" and type(divisor) == "number" then
    return value // divisor, value % divisor
  elseif Size.is_refutable(divisor) then
    local quotient, remainder = divide(-value, -divisor)
    return quotient, -remainder
  end
  local quotient, remainder = Polynomial.split(value, divisor)
  if type(divisor) == "number" then
    local constant_quotient = Polynomial.get_constant_term(remainder) // divisor
    quotient, remainder = quotient + constant_quotient, remainder - constant_quotient * divisor
  end
  if remainder == 0 or (Size.is_provable(remainder) and Size.is_provable(divisor - 1 - remainder)) then
    return quotient, remainder
  end
  return quotient + intern_compound("div", remainder, divisor), intern_compound("mod", remainder, divisor)
end

divide = Polynomial.memoize(divide)

function Size.div(value, divisor)
  return (divide(value, divisor))
end

function Size.mod(value, divisor)
  return (select(2, divide(value, divisor)))
end

Polynomial.meta.__idiv, Polynomial.meta.__mod = Size.div, Size.mod

---@param value Size
---@param divisor Size
---@return Size
function Size.ceil_div(value, divisor)
  return value == divisor and Size.is_provable(divisor - 1) and 1 or Size.div(value + divisor - 1, divisor)
end

local function simplify_min_max(kind, a, b)
  if Size.is_provable(a - b) then
    return kind == "max" and a or b
  elseif Size.is_provable(b - a) then
    return kind == "max" and b or a
  elseif type(a) == "number" or (type(b) == "table" and b.id < a.id) then
    a, b = b, a
  end
  return intern_compound(kind, a, b)
end

---@param a Size
---@param b Size
---@return Size
function Size.max(a, b)
  return simplify_min_max("max", a, b)
end

---@param a Size
---@param b Size
---@return Size
function Size.min(a, b)
  return simplify_min_max("min", a, b)
end

---Returns `value` as a single atom, so that products with it are not expanded.
---@param value Size Non-negative.
---@return Size
function Size.wrap_as_atom(value)
  return #Polynomial.get_terms(value) > 2 and intern_compound("max", value, 0) or value
end

---@param condition Size
---@param a Size
---@param b Size
---@return Size selected `a` if `condition >= 0`, otherwise `b`.
function Size.select(condition, a, b)
  if a == b or Size.is_provable(condition) then
    return a
  end
  return Size.is_refutable(condition) and b or intern_compound("select", condition, a, b)
end

---Returns `floor(value * numerator / denominator)`, with the product rounded to float32.
---@param value Size Non-negative.
---@param numerator integer At most 24 bits.
---@param denominator integer A power of 2.
---@return Size
function Size.scale(value, numerator, denominator)
  if type(value) == "number" then
    return math.floor(Primitives.round_to_f32(Primitives.round_to_f32(value) * numerator) / denominator)
  end
  return intern_compound("scale", value, numerator, denominator)
end

---@param stride Size?
---@return boolean is_broadcast True if `stride` is 0 or 1, as for an axis that may be broadcast at run time.
function Size.is_broadcast_stride(stride)
  return type(stride) == "table" and stride.kind == "select" and stride.operands[2] == 1 and stride.operands[3] == 0
end

---@param sizes Size[]
---@return Size
function Size.product(sizes)
  local product = 1 ---@type Size
  for _, size in ipairs(sizes) do
    product = product * size
  end
  return product
end

---Returns the row-major offset of `index` in `shape`.
---@param index Size[]
---@param shape Size[]
---@return Size
function Size.flatten_index(index, shape)
  local flat_index = 0 ---@type Size
  for axis, size in ipairs(shape) do
    flat_index = flat_index * size + index[axis]
  end
  return flat_index
end

---Rebuilds and simplifies `value`, with `replace` applied to its symbol, variable and data atoms.
---@param value Size
---@param replace fun(atom: Polynomial): Size?
---@return Size
function Size.map(value, replace)
  if type(value) == "number" then
    return value
  end
  return Polynomial.map(value, function(atom)
    if not atom.operands then
      return replace(atom) or atom
    end
    local operands = List.map(atom.operands, function(operand)
      return Size.map(operand, replace)
    end)
    return List.equals(operands, atom.operands) and atom or Size[atom.kind](table.unpack(operands))
  end)
end

---Returns all atoms of `kind` in `value`, at any depth.
---@type fun(value: Size, kind: string): Polynomial[]
Size.find_atoms = Polynomial.memoize(function(value, kind)
  local found = {}
  for _, term in ipairs(Polynomial.get_terms(value)) do
    for _, atom in ipairs(term.atoms) do
      found[#found + 1] = atom.kind == kind and atom or nil
      for _, operand in ipairs(atom.operands or {}) do
        List.extend(found, Size.find_atoms(operand, kind))
      end
    end
  end
  return List.unique(found)
end)

local function estimate_atom(atom)
  if not atom.operands then
    return atom.kind == "symbol" and (atom.typical or TYPICAL_SIZE) or 0
  end
  local operands = List.map(atom.operands, Size.estimate)
  -- Typical sizes may be too small for the kernel, which can make a divisor zero.
  operands[2] = (atom.kind == "div" or atom.kind == "mod") and operands[2] == 0 and 1 or operands[2]
  return Size[atom.kind](table.unpack(operands))
end

---Evaluates `value` at the typical dynamic sizes. Use it only for decisions that affect performance alone.
---@param value Size
---@return integer
function Size.estimate(value)
  estimates[value] = estimates[value] or Polynomial.map(value, estimate_atom)
  return estimates[value]
end

return Size
