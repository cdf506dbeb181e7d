-- Formats sizes as C expressions or for diagnostics.
local List = require("gen.support.list")
local Polynomial = require("gen.ir.polynomial")
local Size = require("gen.ir.size")

local SizePrinter = {}

---Must name symbol, variable and data atoms. Any other atom is expanded if it returns nil.
---@alias AtomNamer fun(atom: Polynomial): string?

local function is_atomic(value)
  return type(value) == "number" or value.kind ~= nil
end

local function format_atom(atom, get_atom_name, prefix)
  local name = get_atom_name(atom)
  if name then
    return name
  end
  local texts = List.map(atom.operands, function(operand)
    return SizePrinter.format(operand, get_atom_name, prefix)
  end)
  local a, b = table.unpack(atom.operands)
  if atom.kind == "select" then
    return ("(%s ? %s : %s)"):format(SizePrinter.format_condition(a, get_atom_name, prefix), texts[2], texts[3])
  elseif (atom.kind == "div" or atom.kind == "mod") and Size.to_integer(b) and Size.is_provable(a) then
    local operator = atom.kind == "div" and "/" or "%"
    return (is_atomic(a) and "(%s %s %s)" or "((%s) %s %s)"):format(texts[1], operator, texts[2])
  end
  return ("%s%s(%s)"):format(prefix, atom.kind, table.concat(texts, ", "))
end

---@param value Size
---@param get_atom_name AtomNamer
---@param prefix string Prepended to the function names `min`, `max`, `div` and `mod`.
---@return string
function SizePrinter.format(value, get_atom_name, prefix)
  local added, subtracted, term_texts = {}, {}, {}
  for _, term in ipairs(Polynomial.get_terms(value)) do
    table.insert(term.factor > 0 and added or subtracted, term)
  end
  for index, term in ipairs(List.extend(added, subtracted)) do
    local factors = List.map(term.atoms, function(atom)
      return format_atom(atom, get_atom_name, prefix)
    end)
    if #factors == 0 or math.abs(term.factor) ~= 1 then
      table.insert(factors, 1, tostring(math.abs(term.factor)))
    end
    local signs = index == 1 and { "", "-" } or { " + ", " - " }
    term_texts[index] = signs[term.factor > 0 and 1 or 2] .. table.concat(factors, " * ")
  end
  return #term_texts == 0 and "0" or table.concat(term_texts)
end

---Formats `value >= 0` with the negative terms moved to the right-hand side.
---@param value Size
---@param get_atom_name AtomNamer
---@param prefix string
---@return string
function SizePrinter.format_condition(value, get_atom_name, prefix)
  local right = 0 ---@type Size
  for _, term in ipairs(Polynomial.get_terms(value)) do
    if term.factor < 0 then
      right = right - term.factor * Size.product(term.atoms)
    end
  end
  local left = value + right
  -- `n > i`, unlike `n >= i + 1`, cannot overflow on an index that is read from a tensor.
  local is_strict = not Size.to_integer(right) and Polynomial.get_constant_term(right) > 0
  local texts = {
    SizePrinter.format(left, get_atom_name, prefix),
    SizePrinter.format(is_strict and right - 1 or right, get_atom_name, prefix),
  }
  return table.concat(texts, is_strict and " > " or " >= ")
end

local function get_source_name(atom)
  return not atom.operands and (atom.name or "?") or nil
end

---@param value Size
---@return string
function SizePrinter.format_for_message(value)
  return SizePrinter.format(value, get_source_name, "")
end

---@param shape Size[]
---@return string
function SizePrinter.format_shape(shape)
  return "[" .. table.concat(List.map(shape, SizePrinter.format_for_message), ", ") .. "]"
end

return SizePrinter
