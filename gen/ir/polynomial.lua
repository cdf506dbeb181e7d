-- Polynomials with integer coefficients over opaque atoms. Polynomials are interned and constants are Lua
-- integers, so `==` compares them and static sizes constant-fold with native arithmetic.
local Diagnostic = require("gen.support.diagnostic")
local Limits = require("gen.support.limits")
local List = require("gen.support.list")

local Polynomial = {}

---@class Term
---@field factor integer
---@field atoms Polynomial[] Sorted by id; empty in the constant term.
---@field key string

---@class Polynomial
---@field id integer
---@field terms Term[]
---@field uses table<Polynomial, true> The loop variables that it depends on.
---@field kind string? Set if it is a single atom.
---@field name string?
---@field extent Size?
---@field operands Size[]?
---@field expr Expr?
---@field typical integer?
---@field value Size? The definition of a derived size.
---@field max Size? The upper bound of a derived size.
---@field loop Scan? The scan whose counter this variable is.
---@field parts integer? For an atom with operands: its atom count when fully expanded.
---@field is_non_negative boolean?
---@field is_phase boolean? Whether it indexes polyphase components: the remainders modulo a stride.
---@field is_unrolled boolean? Whether a tile covers the full extent of this variable.
---@operator add(Size): Size
---@operator sub(Size): Size
---@operator mul(Size): Size
---@operator idiv(Size): Size
---@operator mod(Size): Size
---@operator unm: Size

---@alias Size integer|Polynomial

local meta = {}
Polynomial.meta = meta

local interned, polynomial_count = {}, 0

---@param value any
---@return boolean
function Polynomial.is_polynomial(value)
  return getmetatable(value) == meta
end

---@param value Size
---@return Term[]
function Polynomial.get_terms(value)
  if type(value) == "table" then
    return value.terms
  end
  return value == 0 and {} or { { factor = value, atoms = {}, key = "~" } }
end
local get_terms = Polynomial.get_terms

---@param value Size
---@return integer
function Polynomial.get_constant_term(value)
  if type(value) == "number" then
    return value
  end
  local last = value.terms[#value.terms]
  return #last.atoms == 0 and last.factor or 0
end

---@param value Size
---@return number magnitude The absolute value of a constant, or else of the largest non-constant term's coefficient.
function Polynomial.get_largest_coefficient(value)
  local max_magnitude = 0.0
  for _, term in ipairs(get_terms(value)) do
    max_magnitude = (#term.atoms > 0 or type(value) == "number")
        and math.max(max_magnitude, math.abs(term.factor + 0.0))
      or max_magnitude
  end
  return max_magnitude
end

local function raise_size_limit_error()
  return Diagnostic.raise(
    "a size has grown past the limit of %d parts, or of %d factors in one",
    Limits.SIZE_PARTS,
    Limits.SIZE_DEGREE
  )
end

---Raises a diagnostic if the expanded `values` exceed `Limits.SIZE_PARTS` atoms, as after repeated doubling.
---@param values Size[]
---@return integer atom_count
function Polynomial.count_atoms(values)
  local atom_count = 0
  for _, value in ipairs(values) do
    for _, term in ipairs(get_terms(value)) do
      for _, atom in ipairs(term.atoms) do
        atom_count = atom_count + (atom.parts or 1)
      end
    end
  end
  return atom_count <= Limits.SIZE_PARTS and atom_count or raise_size_limit_error()
end

local function create_term(factor, atoms)
  if #atoms > Limits.SIZE_DEGREE then
    raise_size_limit_error()
  end
  local keys = {}
  for index, atom in ipairs(atoms) do
    keys[index] = atom.terms[1].key
  end
  return { factor = factor, atoms = atoms, key = #atoms == 0 and "~" or table.concat(keys, "*") }
end

local function compare_keys(a, b)
  return a.key < b.key
end

local function compare_ids(a, b)
  return a.id < b.id
end

---@param terms Term[]
---@return Size
local function normalize_terms(terms)
  table.sort(terms, compare_keys)
  local merged, keys = {}, {}
  for _, term in ipairs(terms) do
    local last = merged[#merged]
    if last and last.key == term.key then
      local factor = last.factor + term.factor
      merged[#merged] = factor ~= 0 and { factor = factor, atoms = term.atoms, key = term.key } or nil
    elseif term.factor ~= 0 then
      merged[#merged + 1] = term
    end
  end
  if #merged == 0 or merged[1].key == "~" then
    return merged[1] and merged[1].factor or 0
  end
  for index, term in ipairs(merged) do
    keys[index] = term.factor .. ":" .. term.key
  end
  local key = table.concat(keys, "+")
  if not interned[key] then
    local uses = {}
    for _, term in ipairs(merged) do
      for _, atom in ipairs(term.atoms) do
        for variable in pairs(atom.uses) do
          uses[variable] = true
        end
      end
    end
    polynomial_count = polynomial_count + 1
    interned[key] = setmetatable({ id = polynomial_count, terms = merged, uses = uses }, meta)
  end
  return interned[key]
end

---Converts `fields` to a new, unique atom.
---@param fields table
---@return Polynomial
function Polynomial.create_atom(fields)
  polynomial_count = polynomial_count + 1
  local key = ("%08x"):format(polynomial_count)
  fields.id, fields.terms = polynomial_count, { { factor = 1, atoms = { fields }, key = key } }
  interned["1:" .. key] = setmetatable(fields, meta)
  return fields
end

---Caches the results of `operation`, because tiles repeat the same arithmetic on a few addresses.
---@generic F: function
---@param operation F A function of two sizes.
---@return F
function Polynomial.memoize(operation)
  local results = {}
  return function(a, b)
    local row = results[a] or {}
    if not row[b] then
      results[a], row[b] = row, { operation(a, b) }
    end
    return row[b][1], row[b][2]
  end
end

local add = Polynomial.memoize(function(a, b)
  return normalize_terms(List.concat(get_terms(a), get_terms(b)))
end)

local multiply = Polynomial.memoize(function(a, b)
  if
    Polynomial.count_atoms({ a }) * #get_terms(b) + Polynomial.count_atoms({ b }) * #get_terms(a)
    > 2 * Limits.SIZE_PARTS
  then
    raise_size_limit_error()
  end
  local products = {}
  for _, left in ipairs(get_terms(a)) do
    for _, right in ipairs(get_terms(b)) do
      local atoms = List.concat(left.atoms, right.atoms)
      table.sort(atoms, compare_ids)
      products[#products + 1] = create_term(left.factor * right.factor, atoms)
    end
  end
  return normalize_terms(products)
end)

function meta.__add(a, b)
  return a == 0 and b or b == 0 and a or add(a, b)
end

function meta.__mul(a, b)
  return a == 1 and b or b == 1 and a or (a == 0 or b == 0) and 0 or multiply(a, b)
end

function meta.__unm(a)
  return a * -1
end

function meta.__sub(a, b)
  return a + b * -1
end

local function cancel_atoms(atoms, divisors)
  local remainder = List.slice(atoms, 1)
  for _, divisor in ipairs(divisors) do
    local index = List.index_of(remainder, divisor)
    if not index then
      return nil
    end
    table.remove(remainder, index)
  end
  return remainder
end

---Factors `divisor` out of the terms of `value` that are exact multiples of it.
---@param value Size
---@param divisor Size
---@return Size quotient, Size remainder Such that `value == quotient * divisor + remainder`.
function Polynomial.split(value, divisor)
  local leading_term = List.min_by(get_terms(divisor), function(term)
    return -#term.atoms
  end)
  if not leading_term then
    return 0, value
  end
  local quotient_terms = {}
  for _, term in ipairs(get_terms(value)) do
    local atoms = cancel_atoms(term.atoms, leading_term.atoms)
    if atoms and term.factor % leading_term.factor == 0 then
      quotient_terms[#quotient_terms + 1] = create_term(term.factor // leading_term.factor, atoms)
    end
  end
  local quotient = normalize_terms(quotient_terms)
  local remainder = value - quotient * divisor
  if #get_terms(divisor) > 1 and #get_terms(remainder) >= #get_terms(value) then
    return 0, value
  end
  return quotient, remainder
end

Polynomial.split = Polynomial.memoize(Polynomial.split)

---@param value Size
---@return Polynomial[] atoms The top-level atoms, in descending id order.
function Polynomial.list_atoms(value)
  local atoms = {}
  for _, term in ipairs(get_terms(value)) do
    List.extend(atoms, term.atoms)
  end
  atoms = List.unique(atoms)
  table.sort(atoms, function(a, b)
    return a.id > b.id
  end)
  return atoms
end

---@param value Size
---@param replace fun(atom: Polynomial): Size
---@return Size
function Polynomial.map(value, replace)
  local sum, constant = 0, 0 ---@type Size, integer
  for _, term in ipairs(get_terms(value)) do
    local product = term.factor ---@type Size
    for _, atom in ipairs(term.atoms) do
      product = product * replace(atom)
    end
    -- Constants are added last, so that addresses that differ only by a constant share the partial sums.
    local offset = Polynomial.get_constant_term(product)
    sum, constant = sum + (product - offset), constant + offset
  end
  return sum + constant
end

return Polynomial
